#include "quantize/clean_up.h"

#include <algorithm>

#include "graph/patch.h"
#include "ops/inference.h"
#include "passes/simplify.h"
#include "quantize/apply.h"
#include "quantize/layer.h"
#include "quantize/tables.h"
#include "quantize/tied_weights.h"

namespace bitfold {
namespace {

[[noreturn]] void reject_quantized(std::string_view evidence) {
  bad_input("the model is already quantized ({}); quantize the float model that it came from",
            evidence);
}

bool computes_on_integers(const Node& node) {
  return node.op.ends_with("QuantizeLinear") || node.op.starts_with("QLinear") ||
         node.op.ends_with("Integer");
}

Graph expand_stored_weights(const Graph& graph) {
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    if (node.op != "DequantizeLinear") continue;
    std::vector<Operand> operands;
    for (const std::string& input : node.inputs) {
      const Tensor* value = graph.constant(input);
      if (value != nullptr) operands.push_back({ValueType::of(*value), value});
    }
    if (operands.size() != node.inputs.size()) continue;
    const Tensor weights = evaluate_node(node, operands, infer_node(node, operands))[0];
    patch.remove(node);
    patch.redirect(node.outputs[0], patch.add_constant(node.outputs[0], weights));
  }
  return patch.empty() ? graph : simplify(patch.apply());
}

}  // namespace

Graph clean_up(Graph model, bool will_train) {
  if (model.metadata.contains(kFormatKey)) reject_quantized("Bitfold wrote it");
  const auto integer = std::ranges::find_if(model.nodes, computes_on_integers);
  if (integer != model.nodes.end()) reject_quantized("it has node " + integer->description());

  model = simplify(std::move(model));
  if (find_layers(will_train ? model : expose_tables(model)).empty()) {
    if (std::ranges::count(model.nodes, "DequantizeLinear", &Node::op) > 0) {
      reject_quantized("all its weights are integers");
    }
    bad_input(
        "the model has nothing to quantize: that takes a convolution, a matrix product, a "
        "recurrent layer or an embedding with constant float weights");
  }
  model = tie_weights(expand_stored_weights(model));
  return will_train ? model : expose_tables(model);
}

}  // namespace bitfold
