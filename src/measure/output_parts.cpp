#include "measure/output_parts.h"

#include <algorithm>
#include <set>

#include "ops/inference.h"

namespace bitfold {
namespace {

bool reorders_elements(const Node& node) {
  return node.op == "Concat" || node.op == "Transpose";
}

std::span<const std::string> moved_inputs(const Node& node) {
  return std::span(node.inputs).first(node.op == "Concat" ? node.inputs.size() : 1);
}

}  // namespace

bool keeps_element_order(const Node& node) {
  static const std::set<std::string_view> kOps = {"Cast",    "Flatten", "Identity",
                                                  "Reshape", "Squeeze", "Unsqueeze"};
  return kOps.contains(node.op);
}

OutputParts::OutputParts(const Graph& graph, std::string output)
    : graph_(&graph), output_(std::move(output)) {
  std::vector<std::string> sources = {output_};
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    if (!reorders_elements(node) && !keeps_element_order(node)) continue;
    auto place = std::ranges::find(sources, node.outputs[0]);
    if (place == sources.end()) continue;
    moves_.push_back(&node);
    place = sources.erase(place);
    for (const std::string& input : moved_inputs(node)) {
      if (std::ranges::count(sources, input) == 0) place = std::next(sources.insert(place, input));
    }
  }
  std::reverse(moves_.begin(), moves_.end());
  if (sources.size() > 1) names_ = std::move(sources);
}

std::span<const int32_t> OutputParts::owners(std::span<const Tensor> inputs) {
  if (names_.empty()) return {};
  if (owners_.dtype() == DType::kUndefined ||
      !std::ranges::equal(inputs, traced_shapes_, {}, &Tensor::shape)) {
    traced_shapes_.clear();
    for (const Tensor& input : inputs) traced_shapes_.push_back(input.shape());
    owners_ = trace(infer_types(*graph_, inputs));
  }
  return owners_.values<int32_t>();
}

// Fills each part with its own index, and runs the moves on that.
Tensor OutputParts::trace(const NameMap<ValueType>& types) const {
  const auto is_sized = [&](const std::string& value) { return types.at(value).is_concrete(); };
  if (!std::ranges::all_of(names_, is_sized) ||
      !std::ranges::all_of(moves_, [&](const Node* move) { return is_sized(move->outputs[0]); })) {
    return Tensor(DType::kInt32, {0});
  }
  NameMap<Tensor> marks;
  for (int32_t part = 0; part < std::ssize(names_); ++part) {
    Tensor& mark = marks[names_[part]] = Tensor(DType::kInt32, types.at(names_[part]).shape());
    std::ranges::fill(mark.mutable_values<int32_t>(), part);
  }
  for (const Node* move : moves_) {
    const Node& node = *move;
    const Shape shape = types.at(node.outputs[0]).shape();
    if (keeps_element_order(node)) {
      marks[node.outputs[0]] = marks.at(node.inputs[0]).reshaped(shape);
      continue;
    }
    std::vector<Operand> operands;
    for (const std::string& input : moved_inputs(node)) {
      const Tensor& mark = marks.at(input);
      operands.push_back({ValueType::of(DType::kInt32, mark.shape()), &mark});
    }
    const ValueType result = ValueType::of(DType::kInt32, shape);
    marks[node.outputs[0]] = evaluate_node(node, operands, {&result, 1})[0];
  }
  return marks.at(output_);
}

}  // namespace bitfold
