// A convolution with few outputs leaves most lanes of a vector idle. But in a channels-last image,
// several neighbouring pixels are also one pixel with more channels, which a wider window makes at
// a longer stride. Its weights are the same ones at each shift, with zeros around them.
#pragma once

#include "ops/linear/layout.h"
#include "ops/operator.h"

namespace bitfold {

/// bind_layer() for a convolution, in groups of pixels where that is faster.
Step bind_in_pixel_groups(const Binding& binding, const LayerShape& shape);

}  // namespace bitfold
