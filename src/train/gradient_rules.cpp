// Each operator's gradient, from ordinary operators wherever those are quick enough. A rule may add
// nodes for gradients that nobody wants; they are dropped afterwards.
#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "graph/own_format.h"
#include "ops/arguments.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "passes/rewrite.h"
#include "train/gradient.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

constexpr float kUnbounded = std::numeric_limits<float>::infinity();

std::string output_gradient(Backward& b, const Node& node) {
  return b.gradient(node.outputs[0]);
}

std::string times(Backward& b, const std::string& value, float factor) {
  return b.add("Mul", {value, b.constant(Tensor::scalar(factor))});
}

/// 1 where `a` equals `extreme`, to which it broadcasts or which broadcasts to it, and else 0.
std::string where_equal(Backward& b, const std::string& a, const std::string& extreme) {
  constexpr float kTiny = std::numeric_limits<float>::min();
  const std::string gap = b.add("Sub", {a, extreme});
  const std::string ones =
      b.add("Expand", {b.constant(Tensor::scalar(1.0F)), b.constant(Tensor::vector(b.shape(gap)))});
  return through_unary(b, {UnaryOp::kClip, -kTiny, kTiny}, gap, ones);
}

/// Also the straight-through estimate for a rounding that never clips.
void of_reshape(Backward& b, const Node& node) {
  b.give(node.inputs[0], b.reshaped(output_gradient(b, node), b.shape(node.inputs[0])));
}

void of_broadcast(Backward& b, const Node& node) {
  for (const std::string& input : node.inputs) b.give(input, output_gradient(b, node));
}

void of_difference(Backward& b, const Node& node) {
  if (node.op == "Sub") b.give(node.inputs[0], output_gradient(b, node));
  b.give(node.inputs.back(), b.add("Neg", {output_gradient(b, node)}));
}

void of_product(Backward& b, const Node& node) {
  for (const int i : {0, 1}) {
    b.give(node.inputs[i], b.add("Mul", {output_gradient(b, node), node.inputs[1 - i]}));
  }
}

void of_quotient(Backward& b, const Node& node) {
  const std::string of_first = b.add("Div", {output_gradient(b, node), node.inputs[1]});
  b.give(node.inputs[0], of_first);
  b.give(node.inputs[1], b.add("Neg", {b.add("Mul", {of_first, node.outputs[0]})}));
}

void of_power(Backward& b, const Node& node) {
  if (b.wants(node.inputs[1])) bad_input("Bitfold cannot train through an exponent");
  const std::string exponent =
      b.add("Cast", {node.inputs[1]}, {{"to", static_cast<int64_t>(DType::kFloat32)}});
  const std::string lower = b.add("Sub", {exponent, b.constant(Tensor::scalar(1.0F))});
  // A root is infinitely steep at zero, and what comes before it, such as a square, is often flat.
  constexpr float kSteepest = 1e12F;
  const std::string slope = b.add(
      "Clip", {b.add("Mul", {b.add("Pow", {node.inputs[0], lower}), exponent}),
               b.constant(Tensor::scalar(-kSteepest)), b.constant(Tensor::scalar(kSteepest))});
  b.give(node.inputs[0], b.add("Mul", {output_gradient(b, node), slope}));
}

/// Inputs that tie share the gradient.
void of_extreme(Backward& b, const Node& node) {
  std::vector<std::string> masks;
  std::string ties;
  for (const std::string& input : node.inputs) {
    masks.push_back(where_equal(b, input, node.outputs[0]));
    ties = ties.empty() ? masks.back() : b.add("Add", {ties, masks.back()});
  }
  const std::string share = b.add("Div", {output_gradient(b, node), ties});
  for (size_t i = 0; i < masks.size(); ++i) b.give(node.inputs[i], b.add("Mul", {share, masks[i]}));
}

void of_softmax(Backward& b, const Node& node) {
  const Shape axis{node.get<int64_t>("axis", -1)};
  std::string dy = output_gradient(b, node);
  std::string probabilities = node.outputs[0];
  if (node.op == "Softmax") {
    dy = b.add("Mul", {dy, probabilities});
  } else {
    probabilities = b.add("Exp", {probabilities});
  }
  b.give(node.inputs[0], b.add("Sub", {dy, b.add("Mul", {probabilities, b.summed(dy, axis)})}));
}

void of_reduction(Backward& b, const Node& node) {
  const std::string& x = node.inputs[0];
  std::vector<Operand> operands;
  for (const std::string& input : node.inputs) {
    operands.push_back({input.empty() ? ValueType{} : b.type(input)});
  }
  const std::vector<bool> reduced = reduced_axes({node, operands}).value();
  Shape kept = b.shape(x);
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(kept); ++axis) {
    if (!reduced[axis]) continue;
    kept[axis] = 1;
    axes.push_back(axis);
  }
  std::string dy = b.reshaped(output_gradient(b, node), kept);
  if (node.op == "ReduceMax" || node.op == "ReduceMin") {
    const std::string mask = where_equal(b, x, b.reshaped(node.outputs[0], kept));
    return b.give(x, b.add("Mul", {mask, b.add("Div", {dy, b.summed(mask, axes)})}));
  }
  if (node.op == "ReduceMean") {
    dy = times(b, dy, static_cast<float>(element_count(kept)) / element_count(b.shape(x)));
  }
  b.give(x, b.add("Expand", {dy, b.constant(Tensor::vector(b.shape(x)))}));
}

void of_transpose(Backward& b, const Node& node) {
  Shape reversed = first_axes(std::ssize(b.shape(node.inputs[0])));
  std::ranges::reverse(reversed);
  b.give(node.inputs[0], b.add("Transpose", {output_gradient(b, node)},
                               {{"perm", inverse_permutation(node.get<Shape>("perm", reversed))}}));
}

void of_matmul(Backward& b, const Node& node) {
  std::array shapes{b.shape(node.inputs[0]), b.shape(node.inputs[1])};
  Shape result = b.shape(node.outputs[0]);
  if (shapes[1].size() == 1) {
    shapes[1].push_back(1);
    result.push_back(1);
  }
  if (shapes[0].size() == 1) {
    shapes[0].insert(shapes[0].begin(), 1);
    result.insert(result.end() - 1, 1);
  }
  const auto transposed = [&](int i) {
    Shape perm = first_axes(std::ssize(shapes[i]));
    std::swap(perm.back(), perm[perm.size() - 2]);
    return b.add("Transpose", {b.reshaped(node.inputs[i], shapes[i])}, {{"perm", perm}});
  };
  const std::string dy = b.reshaped(output_gradient(b, node), result);
  b.give(node.inputs[0], b.add("MatMul", {dy, transposed(1)}));
  const std::string of_second = b.add("MatMul", {transposed(0), dy});
  Shape shape = b.shape(of_second);
  if (b.shape(node.inputs[1]).size() == 1) shape.pop_back();
  b.give(node.inputs[1], b.reshaped(of_second, shape));
}

void of_concat(Backward& b, const Node& node) {
  const int64_t axis =
      resolve_axis(node.get<int64_t>("axis"), std::ssize(b.shape(node.outputs[0])));
  Shape sizes;
  for (const std::string& input : node.inputs) sizes.push_back(b.shape(input)[axis]);
  const std::vector<std::string> parts =
      b.add({"Split",
             {output_gradient(b, node), b.constant(Tensor::vector(sizes))},
             {},
             {{"axis", axis}}},
            sizes.size());
  for (size_t i = 0; i < parts.size(); ++i) b.give(node.inputs[i], parts[i]);
}

void of_split(Backward& b, const Node& node) {
  std::vector<std::string> parts;
  for (const std::string& output : node.outputs) parts.push_back(b.gradient(output));
  b.give(node.inputs[0], b.add("Concat", parts, {{"axis", node.get<int64_t>("axis", 0)}}));
}

void of_gather(Backward& b, const Node& node) {
  const Shape shape = b.shape(node.inputs[0]);
  const std::string indices =
      b.add("Cast", {node.inputs[1]}, {{"to", static_cast<int64_t>(DType::kInt64)}});
  b.give(node.inputs[0],
         b.add(kScatterOp, {output_gradient(b, node), indices},
               {{"axis", resolve_axis(node.get<int64_t>("axis", 0), std::ssize(shape))},
                {"input_shape", shape}}));
}

/// An operator that only moves elements, when run on their numbers, says where each came from. They
/// count from 1, which leaves 0 to padding.
void of_movement(Backward& b, const Node& node) {
  const Shape shape = b.shape(node.inputs[0]);
  const int64_t count = element_count(shape);
  Tensor numbers(DType::kInt64, shape);
  std::iota(numbers.mutable_values<int64_t>().begin(), numbers.mutable_values<int64_t>().end(), 1);
  std::vector<std::string> inputs = node.inputs;
  inputs[0] = b.constant(numbers);
  if (node.op == "Pad" && inputs.size() > 2) inputs[2].clear();
  const std::string sources = b.add(node.op, inputs, node.attributes);
  const std::string flat = b.add(kScatterOp, {output_gradient(b, node), sources},
                                 {{"axis", int64_t{0}}, {"input_shape", Shape{count + 1}}});
  const auto list = [&](int64_t value) { return b.constant(Tensor::vector(Shape{value})); };
  b.give(node.inputs[0], b.reshaped(b.add("Slice", {flat, list(1), list(count + 1)}), shape));
}

void of_nearest_resize(Backward& b, const Node& node) {
  if (node.get<std::string>("mode", "nearest") != "nearest") {
    bad_input("Bitfold cannot train through a Resize that interpolates");
  }
  of_movement(b, node);
}

void of_layer(Backward& b, const Node& node) {
  std::string dy = output_gradient(b, node);
  if (node.has("relu")) dy = through_unary(b, {UnaryOp::kClip, 0, kUnbounded}, node.outputs[0], dy);
  const Shape shape = b.shape(node.inputs[1]);
  const NameMap<Attribute> attributes = layer_gradient_attributes(b, node);
  if (b.wants(node.input(2))) b.give(node.inputs[2], b.add(kColumnSumsOp, {dy}));
  b.give(node.inputs[1], b.add(kLayerWeightGradientOp, {node.inputs[0], dy}, attributes));

  const auto groups = node.get<int64_t>("group", 1);
  if (groups == 1 && !lists_only(node, "strides", 1)) {
    // Most taps of a strided window miss any one pixel, so it is less work to go by patches.
    const std::string matrix =
        b.reshaped(node.inputs[1], {element_count(shape) / shape.back(), shape.back()});
    NameMap<Attribute> precision = node.attributes;
    std::erase_if(precision, [](const auto& entry) { return entry.first != kBfloat16; });
    const std::string patches = b.add(kLayerOp, {dy, b.add("Transpose", {matrix})}, precision);
    return b.give(node.inputs[0], b.add(kPatchesGradientOp, {patches}, attributes));
  }
  const int64_t inputs = shape[shape.size() - 2];
  const int64_t outputs = shape.back() / groups;
  std::string swapped = node.inputs[1];
  if (inputs > 1 || outputs > 1) {
    const Shape apart{element_count(shape) / inputs / shape.back(), inputs, groups, outputs};
    swapped = b.add("Transpose", {b.reshaped(swapped, apart)}, {{"perm", Shape{0, 3, 2, 1}}});
  }
  b.give(node.inputs[0], b.add(kLayerInputGradientOp, {dy, swapped}, attributes));
}

void of_pool(Backward& b, const Node& node) {
  NameMap<Attribute> attributes = node.attributes;
  if (node.op == "bitfold.MaxPool") attributes["largest"] = int64_t{1};
  b.give(node.inputs[0],
         b.add(kPoolGradientOp, {node.inputs[0], node.outputs[0], output_gradient(b, node)},
               attributes));
}

/// For an operator whose gradient operator gives those of its first `count` inputs.
void give_all(Backward& b, const Node& node, std::string_view op, std::vector<std::string> inputs,
              size_t count) {
  inputs.push_back(output_gradient(b, node));
  const std::vector<std::string> gradients =
      b.add({std::string(op), std::move(inputs), {}, node.attributes}, count);
  for (size_t i = 0; i < count; ++i) b.give(node.inputs[i], gradients[i]);
}

void of_fake_quantize(Backward& b, const Node& node) {
  give_all(b, node, kFakeQuantizeGradientOp, node.inputs, 2);
}

void of_batch_norm(Backward& b, const Node& node) {
  give_all(b, node, kBatchNormGradientOp, {node.inputs[0], node.inputs[1], node.outputs[1]}, 3);
}

}  // namespace

NameMap<Attribute> layer_gradient_attributes(const Backward& backward, const Node& layer) {
  NameMap<Attribute> attributes = layer.attributes;
  attributes["input_shape"] = backward.shape(layer.inputs[0]);
  attributes["weight_shape"] = backward.shape(layer.inputs[1]);
  return attributes;
}

GradientRule find_gradient_rule(const Node& node) {
  static const std::map<std::string_view, GradientRule> kRules{
      {"Add", of_broadcast},
      {"Cast", of_reshape},
      {"Clip", gradient_of_unary},
      {"Concat", of_concat},
      {"DepthToSpace", of_movement},
      {"Div", of_quotient},
      {"Expand", of_broadcast},
      {"Flatten", of_reshape},
      {"Gather", of_gather},
      {"GatherElements", of_movement},
      {"Identity", of_reshape},
      {"LayerNormalization", gradient_of_layer_norm},
      {"LogSoftmax", of_softmax},
      {"MatMul", of_matmul},
      {"Max", of_extreme},
      {"Min", of_extreme},
      {"Mul", of_product},
      {"Neg", of_difference},
      {"PRelu", gradient_of_prelu},
      {"Pad", of_movement},
      {"Pow", of_power},
      {"ReduceMax", of_reduction},
      {"ReduceMean", of_reduction},
      {"ReduceMin", of_reduction},
      {"ReduceSum", of_reduction},
      {"Reshape", of_reshape},
      {"Resize", of_nearest_resize},
      {"Slice", of_movement},
      {"Softmax", of_softmax},
      {"SpaceToDepth", of_movement},
      {"Split", of_split},
      {"Squeeze", of_reshape},
      {"Sub", of_difference},
      {"Tile", of_movement},
      {"Transpose", of_transpose},
      {"Unsqueeze", of_reshape},
      {"Where", gradient_of_where},
      {"bitfold.AveragePool", of_pool},
      {"bitfold.MaxPool", of_pool},
      {kBatchNormOp, of_batch_norm},
      {kDynamicRoundOp, of_reshape},
      {kFakeQuantizeOp, of_fake_quantize},
      {kLayerOp, of_layer},
  };
  if (kRules.contains(node.op)) return kRules.at(node.op);
  return unary_of(node, nullptr, nullptr) ? gradient_of_unary : nullptr;
}

}  // namespace bitfold
