// The geometry of a Resize: which inputs each output is made of, axis by axis.
#pragma once

#include <vector>

#include "ops/operator.h"

namespace bitfold {

struct AxisSamples {
  int64_t input = 0;
  int64_t output = 0;
  int64_t taps = 1;
  /// `taps` of each for every output.
  std::vector<int64_t> sources;
  std::vector<float> weights;
  /// The outputs that lie outside the input, and take the extrapolation value.
  std::vector<bool> outside;

  bool changes_nothing() const;
};

/// Rejects a malformed node.
Dims resized_dims(const Site& site);

/// One for each axis.
std::vector<AxisSamples> resize_samples(const Binding& binding);

/// Whether the node is a Resize whose outputs are all copies of inputs.
bool is_nearest_resize(const Node& node);

}  // namespace bitfold
