// An error e in a row of weights changes the output by e.x, whose mean square is e' H e, with H the
// Gram matrix of the layer's input patches x. Only blocks along the diagonal of H are kept. Narrow
// ones, the taps of a few channels, hold enough of the correlation for 8 bits, and their cost grows
// with the depth of a layer rather than with its square. Few bits need all of it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/thread_pool.h"
#include "quantize/matrix.h"
#include "quantize/patches.h"

namespace bitfold {

/// Sums over patches, for some neighbouring columns of one group's weights.
struct MomentBlock {
  int64_t group = 0;
  int64_t first_column = 0;
  int64_t width = 0;
  std::vector<double> sums;
  /// As [width, width]; only the upper triangle counts.
  Matrix products;

  /// These two are empty unless the patches x are a quantized model's, and fall short of the float
  /// model's by d. The sums of d; and of x (d.w), as [width, the group's outputs].
  std::vector<double> shortfalls;
  Matrix drift;
};

/// The first and second moments of a layer's input patches.
struct InputMoments {
  /// By group, then by column. Each group has equally many.
  std::vector<MomentBlock> blocks;
  int64_t patches = 0;
};

/// With narrow blocks.
InputMoments empty_moments(const Layer& layer);

/// The mean of each element of a patch, as [groups, depth].
std::vector<double> mean_patch(const InputMoments& moments);

/// Collects moments in narrow blocks. Batches are added up in double, so the result does not depend
/// on the number of threads, and hardly ever on which process of a cluster saw which batch.
class NarrowMoments {
 public:
  explicit NarrowMoments(const Layer& layer);

  void add(const Patches& patches, ThreadPool& pool);
  /// Of the patches that all processes have added.
  InputMoments finish();

 private:
  int64_t depth_;
  InputMoments moments_;
  /// For each block, as [width, width].
  std::vector<std::vector<double>> products_;
};

/// Collects moments in blocks as wide as memory allows: one for each group, in most layers. Every
/// process of a cluster must add the same patches, and works on its share of them.
class WideMoments {
 public:
  WideMoments(const Layer& layer, ThreadPool& pool);

  /// `exact` is null in every call, or has the float model's patches at the same places.
  void add(const Patches& patches, const Patches* exact);
  InputMoments finish();

 private:
  void flush();

  const Layer& layer_;
  ThreadPool& pool_;
  InputMoments moments_;
  /// As [depth, outputs].
  Matrix weights_;
  /// Patches wait here, as [patches, groups * depth], until there are enough for a fast product.
  Matrix waiting_;
  Matrix waiting_exact_;
  int64_t waiting_count_ = 0;
};

}  // namespace bitfold
