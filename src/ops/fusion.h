// How the runtime's own operators say what has been fused into them.
#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"
#include "kernels/elementwise.h"
#include "numerics/linear.h"

namespace bitfold {

/// An attribute that lowering gives a QuantizeLinear to uint8 whose codes stop short of 255.
inline constexpr std::string_view kHighestCode = "bitfold.highest";

/// An attribute that lowering gives an integer layer: 1 if no code of its input is above 127.
inline constexpr std::string_view kNarrowInput = "bitfold.narrow";

int32_t highest_code_of(const Node& node);

struct Fusion {
  /// Present for each of these values that is uint8. `second` is the residual, or the other
  /// operand.
  std::optional<QuantParams> input;
  std::optional<QuantParams> second;
  std::optional<QuantParams> output;
  std::optional<Unary> activation;
  int32_t highest_code = 255;

  static Fusion of(const Node& node);
  void store_in(Node& node) const;

  DType output_dtype() const { return output ? DType::kUint8 : DType::kFloat32; }
  /// Whether there is an activation that does more than clip.
  bool has_curve() const { return activation && activation->op != UnaryOp::kClip; }
  /// The limits that the clip and the codes put on the output; for bytes, less the zero point.
  Range limits() const;
};

}  // namespace bitfold
