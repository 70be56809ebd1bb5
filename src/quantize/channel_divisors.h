// The divisors of a group are size^a / weight^b, where `weight` is how strongly the readers use the
// channel. For rounded activations, `size` is the channel's range, as in cross-layer equalisation
// (Nagel et al., 2019) and SmoothQuant (Xiao et al., 2022). For AWQ (Lin et al., 2023) it may also
// be the root mean square: the weights of loud channels grow, and so are rounded more finely. The
// size, a and b are those that least noise is predicted for, from all roundings together.
#pragma once

#include "quantize/channel_groups.h"
#include "quantize/channel_noise.h"
#include "quantize/placement.h"

namespace bitfold {

/// Whether a layer's input channels are scaled by their ranges. Weights alone gain from that too,
/// but rounding them to nearest is left the plain method.
bool is_equalized(const LayerRecipe& recipe);

/// Empty if the group is best left as it is. Each reader must be in `recipe`, with its input in
/// `statistics`; the capped values must be there too.
Divisors choose_divisors(const ChannelGroup& group, const Recipe& recipe,
                         const Placement& placement, const NameMap<ChannelStatistics>& statistics);

}  // namespace bitfold
