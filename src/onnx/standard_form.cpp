#include "onnx/standard_form.h"

#include "graph/inner_form.h"
#include "graph/links.h"
#include "graph/patch.h"

namespace bitfold::onnx {
namespace {

Tensor identity_matrix(int64_t size) {
  Tensor matrix = Tensor::zeros(DType::kFloat32, {size, size});
  for (int64_t i = 0; i < size; ++i) matrix.mutable_values<float>()[i * size + i] = 1;
  return matrix;
}

}  // namespace

Graph in_standard_form(const Graph& graph) {
  const Links links(graph);
  Patch patch(graph);
  std::string first_axis;
  const auto add = [&](std::string op, std::vector<std::string> inputs) {
    std::string output = patch.fresh_name("r");
    patch.add({std::move(op), std::move(inputs), {output}});
    return output;
  };
  for (const Node& node : graph.nodes) {
    if (node.op == kTableOp)
      patch.replace(node, {"Reshape", node.inputs, node.outputs, {}, node.name});
    if (!is_recurrence(node)) continue;
    if (first_axis.empty()) first_axis = patch.add_constant("r", Tensor::vector(Shape{0}));
    Node whole = node;
    whole.op = node.op.substr(kInnerDomain.size());
    whole.inputs[kRecurrenceWeights] =
        add("Unsqueeze", {node.inputs[kRecurrenceWeights], first_axis});
    std::string weights;
    if (const Node* product = links.producer(node.inputs[kRecurrenceGates], "MatMul")) {
      whole.inputs[0] = product->inputs[0];
      weights = add("Transpose", {product->inputs[1]});
    } else {  // The product has been folded into a constant.
      const int64_t width = gate_count(node.op) * node.get<int64_t>("hidden_size");
      weights = patch.add_constant("r", identity_matrix(width));
    }
    whole.inputs.insert(whole.inputs.begin() + 1, add("Unsqueeze", {weights, first_axis}));
    patch.replace(node, std::move(whole));
  }
  return patch.empty() ? graph : patch.apply();
}

}  // namespace bitfold::onnx
