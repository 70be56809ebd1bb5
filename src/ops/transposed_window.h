// The attributes of a ConvTranspose.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// Input `i` reaches the outputs `i * stride + tap * dilation - pad_before`.
struct TransposedAxis {
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  /// The output's size is `input * stride + excess`.
  int64_t excess;
};

/// Rejects malformed attributes.
std::vector<TransposedAxis> transposed_axes(const Node& node, const Dims& spatial,
                                            std::span<const int64_t> kernel);

}  // namespace bitfold
