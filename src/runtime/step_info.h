#pragma once

#include <string>

#include "base/tensor.h"

namespace bitfold {

/// One step of a plan.
struct StepInfo {
  /// The label of the node that it came from; of the Conv or Gemm, where others were fused in.
  std::string name;
  std::string op;
  std::string kernel;
  Shape output_shape;
  int64_t macs = 0;
  /// Whether it computes on quantized values.
  bool integer = false;
};

}  // namespace bitfold
