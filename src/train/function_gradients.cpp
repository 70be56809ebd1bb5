// The gradients of functions of one element, and of a layer normalization.
#include <numbers>

#include "ops/arguments.h"
#include "ops/unary.h"
#include "train/gradient.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

/// A value of the backward pass, so that a rule reads as its formula.
struct Term {
  Backward& b;
  std::string name;

  Term with(std::string_view op, const Term& other) const {
    return {b, b.add(op, {name, other.name})};
  }
  Term number(double value) const {
    return {b, b.constant(Tensor::scalar(static_cast<float>(value)))};
  }
  Term through(std::string_view op) const { return {b, b.add(op, {name})}; }
  Term mean(const Shape& axes) const {
    return with("ReduceMean", {b, b.constant(Tensor::vector(axes))});
  }
  Term select(const Term& when_true, const Term& when_false) const {
    return {b, b.add("Where", {name, when_true.name, when_false.name})};
  }

  Term operator+(const Term& other) const { return with("Add", other); }
  Term operator-(const Term& other) const { return with("Sub", other); }
  Term operator*(const Term& other) const { return with("Mul", other); }
  Term operator/(const Term& other) const { return with("Div", other); }
  Term operator+(double value) const { return *this + number(value); }
  Term operator*(double value) const { return *this * number(value); }
  Term operator>(double value) const { return with("Greater", number(value)); }
};

Term slope_of_erf(const Term& x) {
  return (x * x * -1).through("Exp") * (2 * std::numbers::inv_sqrtpi);
}

Term slope_of_tanh_gelu(const Term& x) {
  constexpr double kFactor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kFactor;
  const Term square = x * x;
  const Term t = (x * (square * kCubic + kFactor)).through("Tanh");
  return (t + 1 + x * (t * t * -1 + 1) * (square * (3 * kCubic) + kFactor)) * 0.5;
}

/// Absent for a function whose slope a kernel knows.
std::optional<Term> composed_slope(Unary unary, const Term& x, const Term& y) {
  switch (unary.op) {
    case UnaryOp::kGelu: {
      const Term z = x * (1 / std::numbers::sqrt2);
      return (z.through("Erf") + 1 + z * slope_of_erf(z)) * 0.5;
    }
    case UnaryOp::kGeluTanh:
      return slope_of_tanh_gelu(x);
    case UnaryOp::kSwish:
      return x.through("Sigmoid") * (y * -1 + 1) + y;
    case UnaryOp::kAbs:
      return (x > 0).select(x.number(1), x.number(-1));
    case UnaryOp::kNeg:
      return x.number(-1);
    case UnaryOp::kReciprocal:
      return y * y * -1;
    case UnaryOp::kLog:
      return x.through("Reciprocal");
    case UnaryOp::kErf:
      return slope_of_erf(x);
    case UnaryOp::kSoftplus:
      return x.through("Sigmoid");
    case UnaryOp::kElu:
      return (x > 0).select(x.number(unary.beta), y + unary.alpha * unary.beta);
    case UnaryOp::kFloor:
    case UnaryOp::kCeil:
    case UnaryOp::kRound:
      return x.number(0);
    case UnaryOp::kClip:
    case UnaryOp::kLeakyRelu:
    case UnaryOp::kHardSigmoid:
    case UnaryOp::kHardSwish:
    case UnaryOp::kSigmoid:
    case UnaryOp::kTanh:
    case UnaryOp::kExp:
    case UnaryOp::kSqrt:
      return std::nullopt;
  }
  bad_input("Bitfold cannot train through this function");
}

}  // namespace

std::string through_unary(Backward& b, Unary unary, const std::string& at, const std::string& dy) {
  return b.add(
      kUnaryGradientOp, {at, dy},
      {{"op", static_cast<int64_t>(unary.op)}, {"alpha", unary.alpha}, {"beta", unary.beta}});
}

void gradient_of_unary(Backward& b, const Node& node) {
  const std::optional<Unary> unary =
      unary_of(node, b.constant_of(node.input(1)), b.constant_of(node.input(2)));
  if (!unary) bad_input("Bitfold cannot train through limits that are computed at run time");
  const Term x{b, node.inputs[0]};
  const Term y{b, node.outputs[0]};
  const Term dy{b, b.gradient(y.name)};
  const std::optional<Term> slope = composed_slope(*unary, x, y);
  const bool at_input = unary->op == UnaryOp::kLeakyRelu || unary->op == UnaryOp::kHardSwish;
  b.give(x.name,
         slope ? (dy * *slope).name : through_unary(b, *unary, (at_input ? x : y).name, dy.name));
}

void gradient_of_prelu(Backward& b, const Node& node) {
  const Term x{b, node.inputs[0]};
  const Term slope{b, node.inputs[1]};
  const Term dy{b, b.gradient(node.outputs[0])};
  const Term positive = x > 0;
  b.give(x.name, positive.select(dy, dy * slope).name);
  b.give(slope.name, positive.select(x.number(0), dy * x).name);
}

void gradient_of_where(Backward& b, const Node& node) {
  const Term condition{b, node.inputs[0]};
  const Term dy{b, b.gradient(node.outputs[0])};
  b.give(node.inputs[1], condition.select(dy, dy.number(0)).name);
  b.give(node.inputs[2], condition.select(dy.number(0), dy).name);
}

void gradient_of_layer_norm(Backward& b, const Node& node) {
  if (node.outputs.size() > 1) bad_input("Bitfold cannot train through its statistics");
  const Term x{b, node.inputs[0]};
  const Term dy{b, b.gradient(node.outputs[0])};
  const int64_t rank = std::ssize(b.shape(x.name));
  Shape axes = first_axes(rank);
  axes.erase(axes.begin(), axes.begin() + resolve_axis(node.get<int64_t>("axis", -1), rank));
  const Term centered = x - x.mean(axes);
  const Term deviation =
      ((centered * centered).mean(axes) + node.get<float>("epsilon", 1e-5F)).through("Sqrt");
  const Term normal = centered / deviation;
  const Term of_normal = dy * Term{b, node.inputs[1]};
  b.give(x.name,
         ((of_normal - of_normal.mean(axes) - normal * (of_normal * normal).mean(axes)) / deviation)
             .name);
  b.give(node.inputs[1], (dy * normal).name);
  b.give(node.input(2), dy.name);
}

}  // namespace bitfold
