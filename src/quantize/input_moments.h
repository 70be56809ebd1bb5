// An error e in a row of weights changes the output by e.x, whose mean square is e' H e, with H the
// Gram matrix of the layer's input patches x. Only blocks along the diagonal of H are kept: the
// taps of a few channels hold most of the correlation, and the cost then grows with the depth of a
// layer rather than with its square.
#pragma once

#include <cstdint>
#include <vector>

#include "base/thread_pool.h"
#include "quantize/patches.h"

namespace bitfold {

/// Sums over patches, for some neighbouring columns of one group's weights.
struct MomentBlock {
  int64_t group = 0;
  int64_t first_column = 0;
  int64_t width = 0;
  std::vector<double> sums;
  /// As [width, width]; only the lower triangle is filled.
  std::vector<double> products;
};

/// The first and second moments of a layer's input patches.
struct InputMoments {
  /// By group, then by column. Each group has equally many.
  std::vector<MomentBlock> blocks;
  int64_t patches = 0;
};

InputMoments empty_moments(const Layer& layer);

/// The result does not depend on the number of threads.
void add_patches(InputMoments& moments, const Layer& layer, const Patches& patches,
                 ThreadPool& pool);

/// The mean of each element of a patch, as [groups, depth].
std::vector<double> mean_patch(const InputMoments& moments);

}  // namespace bitfold
