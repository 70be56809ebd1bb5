// How the runtime's own operators say what has been fused into them.
#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"
#include "kernels/elementwise.h"
#include "numerics/linear.h"

namespace bitfold {

/// The inputs of bitfold.Conv and bitfold.Linear. With a uint8 input, the weights are int8, the
/// bias is int32, and there is a weight scale for each output channel.
enum LayerInput : size_t { kLayerInput, kLayerWeights, kLayerBias, kLayerResidual, kLayerScales };

struct Fusion {
  /// Present for each of these values that is uint8. `second` is the residual, or the other
  /// operand.
  std::optional<QuantParams> input;
  std::optional<QuantParams> second;
  std::optional<QuantParams> output;
  std::optional<Unary> activation;

  static Fusion of(const Node& node);
  void store_in(Node& node) const;

  DType output_dtype() const { return output ? DType::kUint8 : DType::kFloat32; }
  /// Whether there is an activation that does more than clip.
  bool has_curve() const { return activation && activation->op != UnaryOp::kClip; }
  /// The limits that the clip and the codes put on the output; for bytes, less the zero point.
  Range limits() const;
};

}  // namespace bitfold
