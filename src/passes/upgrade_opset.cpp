#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/inference.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

/// An attribute that became an input in the opset `since`.
struct MovedAttribute {
  std::string_view op;
  std::string_view attribute;
  size_t input;
  int64_t since;
};

constexpr std::array<MovedAttribute, 17> kMovedLists{{
    {"Slice", "starts", 1, 10},
    {"Slice", "ends", 2, 10},
    {"Slice", "axes", 3, 10},
    {"Pad", "pads", 1, 11},
    {"Squeeze", "axes", 1, 13},
    {"Unsqueeze", "axes", 1, 13},
    {"Split", "split", 1, 13},
    {"ReduceSum", "axes", 1, 13},
    {"ReduceMean", "axes", 1, 18},
    {"ReduceMin", "axes", 1, 18},
    {"ReduceMax", "axes", 1, 18},
    {"ReduceProd", "axes", 1, 18},
    {"ReduceL1", "axes", 1, 18},
    {"ReduceL2", "axes", 1, 18},
    {"ReduceSumSquare", "axes", 1, 18},
    {"ReduceLogSum", "axes", 1, 18},
    {"ReduceLogSumExp", "axes", 1, 18},
}};

/// Floats, which as inputs have the type of the node's first one.
constexpr std::array<MovedAttribute, 3> kMovedScalars{{
    {"Clip", "min", 1, 11},
    {"Clip", "max", 2, 11},
    {"Pad", "value", 2, 11},
}};

/// Ignoring an attribute that its opset no longer has would change the result.
void reject_outdated(const Node& node, int64_t opset, std::span<const MovedAttribute> moves) {
  for (const MovedAttribute& move : moves) {
    if (opset >= move.since && node.op == move.op && node.has(move.attribute)) {
      bad_input("'{}' is an input since opset {}, not an attribute", move.attribute, move.since);
    }
  }
}

/// Moves those of `moves` that the node has, each made into a tensor by `to_tensor(name)`.
template <class ToTensor>
void move_attributes(Rewrite& rewrite, Node& node, std::span<const MovedAttribute> moves,
                     const ToTensor& to_tensor) {
  for (const MovedAttribute& move : moves) {
    if (node.op != move.op || !node.has(move.attribute)) continue;
    rewrite.set_constant_input(node, move.input, to_tensor(move.attribute));
    node.attributes.erase(node.attributes.find(move.attribute));
  }
}

/// Since opset 23 these may compute in another type than their scale's; opset 21 cannot say so.
void drop_type_override(const Rewrite& rewrite, Node& node, const std::string& attribute) {
  const auto wanted = static_cast<DType>(node.get<int64_t>(attribute, 0));
  const Tensor* scale = rewrite.graph.constant(node.input(1));
  if (wanted != DType::kUndefined && wanted != (scale ? scale->dtype() : DType::kFloat32)) {
    bad_input("'{}' other than the scale's type is not supported; export at opset {}", attribute,
              kOpset);
  }
  node.attributes.erase(attribute);
}

/// States what the model's opset implied, where opset 21 has another default, name or place for it.
bool restate(Rewrite& rewrite, Node& node) {
  const int64_t opset = rewrite.graph.opset;
  if (node.op == "TopK" && opset < 10) {
    rewrite.set_constant_input(node, 1, Tensor::vector(Shape{node.get<int64_t>("k")}));
    node.attributes.erase("k");
  } else if (node.op == "DFT" && opset < 20) {
    rewrite.set_constant_input(node, 2, Tensor::scalar(node.get<int64_t>("axis", 1)));
    node.attributes.erase("axis");
  } else if (node.op == "GridSample" && node.get<std::string>("mode", "").starts_with("bi")) {
    node.attributes["mode"] = node.get<std::string>("mode").substr(2);
  } else if (node.op == "RoiAlign" && opset < 16) {
    node.attributes["coordinate_transformation_mode"] = std::string("output_half_pixel");
  } else if (node.op == "Gemm" && opset >= 29) {
    node.op = "inner.Gemm";
  } else if (node.op == "HammingWindow" && opset < 29) {
    node.attributes = {{"alpha", 25.0F / 46},
                       {"beta", 21.0F / 46},
                       {"periodic", node.get<int64_t>("periodic", 1)},
                       {"output_datatype", node.get<int64_t>("output_datatype", 1)}};
  } else {
    return node.op == "Range" && node.attributes.erase("stash_type") != 0;
  }
  return true;
}

/// All that needs no types.
void upgrade_attributes(Rewrite& rewrite, const Node& original) {
  reject_outdated(original, rewrite.graph.opset, kMovedLists);
  reject_outdated(original, rewrite.graph.opset, kMovedScalars);
  Node node = original;
  move_attributes(rewrite, node, kMovedLists, [&](std::string_view name) {
    return Tensor::vector(node.get<std::vector<int64_t>>(name));
  });
  if (node.op == "Split" && node.input(1).empty()) {
    node.attributes.emplace("num_outputs", std::ssize(node.outputs));
  }
  if (node.op == "Cast") node.attributes.erase("round_mode");  // It concerns only 8-bit floats.
  if (node.op == "QuantizeLinear") drop_type_override(rewrite, node, "precision");
  if (node.op == "DequantizeLinear") drop_type_override(rewrite, node, "output_dtype");
  if (restate(rewrite, node) || node.attributes.size() != original.attributes.size()) {
    rewrite.patch.replace(original, std::move(node));
  }
}

/// Before opset 13 it ran over all the axes from `axis` on, taken as one.
void upgrade_softmax(Rewrite& rewrite, const Node& node) {
  const std::string& x = node.input(0);
  const auto axis = node.get<int64_t>("axis", 1);
  const std::optional<Dims> dims = rewrite.type(x).dims;
  if (axis == -1 || (dims && product_of(std::span(*dims).subspan(
                                 resolve_axis(axis, std::ssize(*dims)) + 1)) == 1)) {
    rewrite.replace(node, node.op, {x}, {{"axis", axis}});
    return;
  }
  const std::string& y = node.outputs[0];
  const std::string rows = rewrite.add("Flatten", x + "_rows", {x}, {{"axis", axis}});
  rewrite.replace(
      node, "Reshape",
      {rewrite.add(node.op, y + "_rows", {rows}), rewrite.add("Shape", y + "_shape", {x})},
      {{"allowzero", 1}});
}

void upgrade_with_types(Rewrite& rewrite, const Node& original) {
  if (original.op == "Softmax" || original.op == "LogSoftmax" || original.op == "Hardmax") {
    upgrade_softmax(rewrite, original);
    return;
  }
  Node node = original;
  move_attributes(rewrite, node, kMovedScalars, [&](std::string_view name) {
    const DType dtype = rewrite.type(node.input(0)).dtype;
    return Tensor::scalar(node.get<float>(name))
        .cast(dtype == DType::kUndefined ? DType::kFloat32 : dtype);
  });
  if (node.attributes.size() != original.attributes.size()) {
    rewrite.patch.replace(original, std::move(node));
  }
}

Graph upgrade_nodes(Graph graph, const NameMap<ValueType>& types, Rule rule) {
  Rewrite rewrite(graph, types);
  return rewrite.apply_to_all(rule) ? rewrite.patch.apply() : std::move(graph);
}

void drop_trailing_absent(std::vector<std::string>& names) {
  while (!names.empty() && names.back().empty()) names.pop_back();
}

}  // namespace

Graph upgrade_opset(Graph graph) {
  if (graph.opset < kOldestOpset || graph.opset > kNewestOpset) {
    bad_input("the model has opset {}, but Bitfold reads {} to {}; export it at opset {}",
              graph.opset, kOldestOpset, kNewestOpset, kOpset);
  }
  for (Node& node : graph.nodes) {
    drop_trailing_absent(node.inputs);
    if (node.op != "Split") drop_trailing_absent(node.outputs);  // Their number sets its parts.
  }
  graph = upgrade_nodes(std::move(graph), {}, upgrade_resize);
  graph = upgrade_nodes(std::move(graph), {}, upgrade_attributes);
  if (graph.opset < 13) {
    // What remains to be upgraded changes no shape, so inference is already right.
    const NameMap<ValueType> types = infer_types(graph);
    graph = upgrade_nodes(std::move(graph), types, upgrade_with_types);
  }
  graph.opset = kOpset;
  return graph;
}

}  // namespace bitfold
