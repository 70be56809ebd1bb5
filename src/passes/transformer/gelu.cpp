// Exporters order GELU's factors in many ways. So rather than match each, this takes the arithmetic
// around an Erf or a Tanh for a function of one value, and compares it with GELU at some points.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

constexpr int kLongestGelu = 12;

/// What `value` is where `input` is `x`; NaN unless it is scalar arithmetic on that alone.
double value_at(const Rewrite& rewrite, const std::string& value, const std::string& input,
                double x, int depth = 0) {
  if (value == input) return x;
  if (const std::optional<float> scalar = scalar_value(rewrite, value)) return *scalar;
  const Node* node = rewrite.links.producer(value);
  if (node == nullptr || depth == kLongestGelu) return NAN;
  const auto operand = [&](size_t i) {
    return value_at(rewrite, node->input(i), input, x, depth + 1);
  };
  if (node->op == "Erf") return std::erf(operand(0));
  if (node->op == "Tanh") return std::tanh(operand(0));
  if (node->op == "Neg") return -operand(0);
  if (node->op == "Add") return operand(0) + operand(1);
  if (node->op == "Sub") return operand(0) - operand(1);
  if (node->op == "Mul") return operand(0) * operand(1);
  if (node->op == "Div") return operand(0) / operand(1);
  const std::optional<float> power = scalar_value(rewrite, node->input(1));
  return node->op == "Pow" && power ? std::pow(operand(0), *power) : NAN;
}

double exact_gelu(double x, bool by_tanh) {
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / 2 * (1 + (by_tanh ? std::tanh(inner) : std::erf(x / std::numbers::sqrt2)));
}

bool is_gelu_of(const Rewrite& rewrite, const std::string& y, const std::string& x, bool by_tanh) {
  // Room for constants that were rounded to float16.
  constexpr double kTolerance = 1e-4;
  constexpr std::array kPoints{0.7, -90.0, -4.3, -2.1, -1.2, -0.4, 0.1, 1.6, 2.9, 70.0};
  return std::ranges::all_of(kPoints, [&](double point) {
    return std::abs(value_at(rewrite, y, x, point) - exact_gelu(point, by_tanh)) < kTolerance;
  });
}

}  // namespace

void recognize_gelu(Rewrite& rewrite, const Node& node) {
  constexpr int kMostSteps = 6;
  const bool by_tanh = node.op == "Tanh";
  if (!by_tanh && node.op != "Erf") return;
  const Node* before = &node;
  for (int up = 0; up < kMostSteps && before != nullptr; ++up) {
    const std::string& x = before->input(rewrite.graph.constant(before->input(0)) ? 1 : 0);
    const Node* after = rewrite.links.sole_consumer(node.outputs[0]);
    for (int down = 0; down < kMostSteps && after != nullptr && !after->outputs.empty(); ++down) {
      const std::string& y = after->outputs[0];
      if (rewrite.type(x).dtype == DType::kFloat32 && !rewrite.patch.touches(*after) &&
          known_rank(rewrite, y) == known_rank(rewrite, x) && is_gelu_of(rewrite, y, x, by_tanh)) {
        return rewrite.replace(*after, "Gelu", {x}, {{"approximate", by_tanh ? "tanh" : "none"}});
      }
      after = rewrite.links.sole_consumer(y);
    }
    before = rewrite.links.producer(x);
  }
}

}  // namespace bitfold
