#include "quantize/simulation.h"

#include <cmath>

#include "graph/patch.h"
#include "ops/arguments.h"
#include "quantize/placement.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

std::string step_size_name(const std::string& value) {
  return "step size of " + value;
}

Graph with_fitted_biases(const Graph& graph, const Fitted& fitted) {
  Patch patch(graph);
  for (const Layer& layer : find_layers(graph)) {
    if (!layer.takes_bias() || !fitted.weights.contains(layer.output())) continue;
    const Tensor bias =
        Tensor::vector(fitted.weights.at(layer.output()).bias).cast(DType::kFloat32);
    Node node = *layer.node;
    node.inputs.resize(3);
    node.inputs[2] = patch.add_constant(layer.output() + "_bias", bias);
    patch.replace(*layer.node, std::move(node));
  }
  return patch.apply();
}

}  // namespace

Simulation::Simulation(const Graph& graph, const QuantizedGraph& start)
    : recipe_(start.recipe), fitted_(start.fitted), graph_(with_fitted_biases(graph, fitted_)) {}

// Rounding to 16 bits is too fine to matter, and is left out.
Graph Simulation::with_rounding(const Graph& graph) const {
  const Placement placement = place_quantizers(graph_, recipe_);
  Graph result = graph;
  Patch names(graph);
  NameMap<std::string> rounded;
  for (const auto& [value, owner] : placement.quantized) {
    if (placement.moved.contains(value)) continue;
    const QuantParams params = fitted_.params.at(owner);
    const Grid grid = unsigned_grid(placement.bits.at(owner));
    result.constants[step_size_name(owner)] = Tensor::scalar(params.scale);
    result.nodes.push_back({std::string(kFakeQuantizeOp),
                            {value, step_size_name(owner)},
                            {rounded[value] = names.fresh_name(value)},
                            {{"lowest", static_cast<float>(grid.min - params.zero_point)},
                             {"highest", static_cast<float>(grid.max - params.zero_point)}}});
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const auto way = recipe_.layers.find(node.outputs[0]);
    for (std::string& input : result.nodes[i].inputs) {
      const bool integer = placement.integer_nodes.contains(node.outputs[0]);
      if (rounded.contains(input) && placement.reads_codes(input, integer))
        input = rounded.at(input);
    }
    if (way == recipe_.layers.end() || way->second.activations.mode != ActivationMode::kDynamic)
      continue;
    const std::string input = result.nodes[i].inputs[0];
    Shape axes = first_axes(graph.constants.at(node.inputs[1]).rank() - 1);
    for (int64_t& axis : axes) axis -= std::ssize(axes);
    const Node rounding{std::string(kDynamicRoundOp),
                        {input, names.fresh_name("axes"), names.fresh_name("highest")},
                        {result.nodes[i].inputs[0] = names.fresh_name(input)}};
    result.constants[rounding.inputs[1]] = Tensor::vector(axes);
    result.constants[rounding.inputs[2]] =
        Tensor::scalar(static_cast<float>(unsigned_grid(way->second.activations.bits).max));
    result.nodes.push_back(rounding);
  }
  return sort_nodes(std::move(result));
}

Lesson Simulation::lesson() const {
  Lesson lesson{.model = graph_,
                .simulate = [this](const Graph& graph) { return with_rounding(graph); }};
  for (const Layer& layer : find_layers(graph_)) {
    const auto weights = fitted_.weights.find(layer.output());
    if (weights == fitted_.weights.end() || weights->second.encoded.bits > 8) continue;
    lesson.roundings.emplace(layer.node->inputs[layer.weights_input()],
                             WeightRounding{weights->second.encoded, weights->second.codes});
  }
  return lesson;
}

Model Simulation::simulated(const Trainer& trainer, bool bfloat16) const {
  return Model::of_lowered(training_form(trainer.updated(with_rounding(graph_)), bfloat16).graph);
}

QuantizedGraph Simulation::quantized(const Trainer& trainer) const {
  const Graph simulation = trainer.updated(with_rounding(graph_));
  Fitted fitted = fitted_;
  for (auto& [owner, params] : fitted.params) {
    if (const Tensor* scale = simulation.constant(step_size_name(owner))) {
      params.scale = scale->values<float>()[0];
    }
  }
  for (const Layer& layer : find_layers(graph_)) {
    if (!fitted.weights.contains(layer.output())) continue;
    const std::string& name = layer.node->inputs[layer.weights_input()];
    QuantizedWeights& weights = fitted.weights.at(layer.output());
    std::vector<double> bias = weights.bias;
    if (layer.takes_bias())
      bias = simulation.constants.at(layer.node->inputs[2]).to_vector<double>();
    EncodedWeights encoded = weights.encoded;
    if (encoded.bits > 8) {
      encoded.labels = simulation.constants.at(name).cast(encoded.labels.dtype());
    } else {
      encoded = trainer.encoded(name);
    }
    const Matrix stored = layer.as_columns(decode_weights(encoded));
    const Grid codes = weights.codes;
    weights = describe_weights(std::move(encoded), std::move(bias), layer.columns(), stored);
    weights.codes = codes;
  }
  return apply_recipe(learned(trainer), recipe_, std::move(fitted));
}

}  // namespace bitfold
