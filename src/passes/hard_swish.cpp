// Hard-swish is x * clip(x / 6 + 1 / 2, 0, 1). Exporters write the clip as HardSigmoid, ReLU6, or
// Relu and Min, and put the sixth in any of four places. So rather than list the spellings, this
// reads a product as `factor * x * clip(slope * x + offset, low, high)` and checks the numbers.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "ops/unary.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// No spelling has a longer chain of one kind of node.
constexpr int kLongestChain = 3;

/// A node of two inputs, one of which is a constant that is the same everywhere.
struct ScalarOperation {
  std::string_view op;
  std::string_view source;
  double scalar;
};

std::optional<ScalarOperation> made_with_scalar(const Rewrite& rewrite, std::string_view value) {
  const Node* node = rewrite.links.producer(value);
  if (node == nullptr || node->inputs.size() != 2) return std::nullopt;
  const bool commutes = node->op != "Div" && node->op != "Sub";
  for (size_t side = commutes ? 0 : 1; side < 2; ++side) {
    const Tensor* scalar = rewrite.float_constant(node->inputs[side]);
    if (scalar == nullptr || scalar->size() != 1) continue;
    const std::string& source = node->inputs[1 - side];
    if (scalar->rank() > std::ssize(rewrite.type(source).dims.value_or(Dims()))) continue;
    return ScalarOperation{node->op, source, scalar->values<float>()[0]};
  }
  return std::nullopt;
}

/// A value as `slope * source + offset`.
struct Line {
  std::string_view source;
  double slope = 1;
  double offset = 0;
};

/// Follows arithmetic with scalars back as far as `stop`; only scaling, unless `may_shift`.
Line trace_line(const Rewrite& rewrite, Line line, bool may_shift, std::string_view stop = {}) {
  for (int hop = 0; hop < kLongestChain && line.source != stop; ++hop) {
    const std::optional<ScalarOperation> made = made_with_scalar(rewrite, line.source);
    if (!made) break;
    if (made->op == "Mul" || made->op == "Div") {
      line.slope *= made->op == "Mul" ? made->scalar : 1 / made->scalar;
    } else if (may_shift && (made->op == "Add" || made->op == "Sub")) {
      line.offset += line.slope * (made->op == "Add" ? made->scalar : -made->scalar);
    } else {
      break;
    }
    line.source = made->source;
  }
  return line;
}

/// A value as `clip(line, low, high)`.
struct ClippedLine {
  Line line;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  /// Takes in a clip that is applied before those that it already stands for.
  void clip_first(double inner_low, double inner_high) {
    const double new_low = std::min(std::max(inner_low, low), high);
    high = std::min(std::max(inner_high, low), high);
    low = new_low;
  }
};

ClippedLine trace_clips(const Rewrite& rewrite, std::string_view value, std::string_view stop) {
  ClippedLine clipped{{value}};
  for (int hop = 0; hop < kLongestChain && clipped.line.source != stop; ++hop) {
    const Node* node = rewrite.links.producer(clipped.line.source);
    if (node == nullptr) break;
    const std::optional<Unary> unary = unary_of(*node, rewrite.graph.constant(node->input(1)),
                                                rewrite.graph.constant(node->input(2)));
    const std::optional<ScalarOperation> made = made_with_scalar(rewrite, clipped.line.source);
    if (unary && unary->op == UnaryOp::kHardSigmoid) {
      clipped.clip_first(0, 1);
      clipped.line = {node->input(0), unary->alpha, unary->beta};
      break;
    }
    if (unary && unary->op == UnaryOp::kClip) {
      clipped.clip_first(unary->alpha, unary->beta);
      clipped.line.source = node->input(0);
    } else if (made && (made->op == "Min" || made->op == "Max")) {
      clipped.clip_first(made->op == "Max" ? made->scalar : clipped.low,
                         made->op == "Min" ? made->scalar : clipped.high);
      clipped.line.source = made->source;
    } else {
      break;
    }
  }
  clipped.line = trace_line(rewrite, clipped.line, true, stop);
  return clipped;
}

/// Whether `factor * x * gate` is the hard-swish of x. Some exporters write a sixth as 0.16667.
bool gates_hard_swish(const Rewrite& rewrite, double factor, std::string_view x,
                      std::string_view gate) {
  const auto is_one = [](double ratio) { return std::abs(ratio - 1) < 5e-5; };
  const Line scaled = trace_line(rewrite, {gate}, false, x);
  const ClippedLine clipped = trace_clips(rewrite, scaled.source, x);
  return clipped.line.source == x && clipped.low == 0 &&
         is_one(6 * clipped.line.slope / clipped.high) &&
         is_one(2 * clipped.line.offset / clipped.high) &&
         is_one(factor * scaled.slope * clipped.high);
}

}  // namespace

void fuse_hard_swish(Rewrite& rewrite, const Node& node) {
  if (node.op != "Mul" && node.op != "Div") return;
  const Line result = trace_line(rewrite, {node.outputs[0]}, false);
  const Node* product = rewrite.links.producer(result.source, "Mul");
  if (product == nullptr || product->inputs.size() != 2) return;
  for (size_t side = 0; side < 2; ++side) {
    const Line plain{product->inputs[side]};
    const std::optional<ScalarOperation> made = made_with_scalar(rewrite, plain.source);
    for (const Line& x : {plain, made ? trace_line(rewrite, plain, false, made->source) : plain}) {
      if (gates_hard_swish(rewrite, result.slope * x.slope, x.source, product->inputs[1 - side])) {
        rewrite.replace(node, "HardSwish", {std::string(x.source)});
        return;
      }
    }
  }
}

}  // namespace bitfold
