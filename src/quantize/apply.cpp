#include "quantize/apply.h"

#include <map>

#include "graph/own_format.h"
#include "numerics/accumulator.h"
#include "passes/transformer/rules.h"
#include "quantize/placement.h"
#include "quantize/qdq_builder.h"
#include "quantize/target.h"
#include "quantize/weights.h"

namespace bitfold {
namespace {

/// The names of nodes can be half of a small model.
bool names_weigh_little(const Graph& graph) {
  int64_t names = 0;
  int64_t weights = 0;
  for (const Node& node : graph.nodes) names += std::ssize(node.label());
  for (const auto& entry : graph.constants) weights += entry.second.size();
  return names < std::max<int64_t>(weights / 200, 512);
}

class RecipeApplier {
 public:
  RecipeApplier(const Graph& graph, const Recipe& recipe, Fitted fitted)
      : graph_(graph),
        recipe_(recipe),
        placement_(place_quantizers(graph_, recipe)),
        builder_(graph_),
        keeps_all_names_(names_weigh_little(graph)),
        result_{.recipe = recipe, .fitted = std::move(fitted)} {}

  QuantizedGraph apply() {
    for (const Port& input : graph_.inputs) define(input.name, input.name);
    for (const Node& node : graph_.nodes) {
      add_node(node);
      const auto reason = placement_.float_reasons.find(node.outputs[0]);
      if (reason == placement_.float_reasons.end()) continue;
      result_.float_nodes.push_back(
          {node.label(), node.op.substr(node.op.rfind('.') + 1), reason->second});
    }
    for (const std::string& value : result_.float_results) {
      const bool is_output = std::ranges::count(graph_.outputs, value, &Port::name) > 0;
      result_.results.push_back(read(value, !is_output));
    }
    result_.graph = builder_.finish();
    if (recipe_.target == Target::kOnnxRuntime)
      result_.graph = respell_for_onnxruntime(result_.graph);
    result_.graph.metadata.merge(algorithms_);
    result_.graph.metadata[std::string(kFormatKey)] = kFormatVersion;
    if (recipe_.target == Target::kCpu) make_attention_integer();
    return std::move(result_);
  }

 private:
  void make_attention_integer() {
    result_.graph = round_attention(std::move(result_.graph));
    NameSet floats;
    for (const Node& node : result_.graph.nodes) {
      if (node.op != kInt8AttentionOp) floats.insert(node.label());
    }
    if (std::ranges::count(result_.graph.nodes, kInt8AttentionOp, &Node::op) == 0) return;
    std::erase_if(result_.float_nodes,
                  [&](const FloatNode& node) { return !floats.contains(node.name); });
  }

  QuantParams params_of(const std::string& value) const {
    return result_.fitted.params.at(placement_.quantized.at(value));
  }
  int bits_of(const std::string& value) const {
    return placement_.bits.at(placement_.quantized.at(value));
  }

  /// Records that `name` holds `value` in the new graph, and quantizes it if that is planned.
  void define(const std::string& value, const std::string& name) {
    floats_[value] = name;
    if (!placement_.quantized.contains(value)) return;
    // Codes that were only moved are inside their grid already, and need no Clip.
    const int bits = placement_.moved.contains(value) ? kActivationBits : bits_of(value);
    rounded_[value] = builder_.quantize_and_dequantize(name, params_of(value), bits);
  }

  /// The name under which an integer or a float node reads `value`.
  std::string read(const std::string& value, bool integer) {
    if (value.empty()) return value;
    if (!floats_.contains(value))
      define(value, builder_.narrowed_constant(*graph_.constant(value)));
    return rounded_.contains(value) && placement_.reads_codes(value, integer) ? rounded_.at(value)
                                                                              : floats_.at(value);
  }

  /// Whether the node is a clamp that the quantizer after it would repeat.
  bool is_implied(const Node& node) const {
    const std::optional<Range> limits = clamp_limits(graph_, node);
    if (!limits || !placement_.fused.contains(node.inputs[0]) ||
        !placement_.bytes_only.contains(node.outputs[0])) {
      return false;
    }
    const QuantParams params = params_of(node.outputs[0]);
    const Grid grid = unsigned_grid(bits_of(node.outputs[0]));
    return quantize_value(limits->low, params, grid) == grid.min &&
           quantize_value(limits->high, params, grid) == grid.max;
  }

  void add_node(const Node& node) {
    if (is_implied(node)) return define(node.outputs[0], floats_.at(node.inputs[0]));
    const bool integer = placement_.integer_nodes.contains(node.outputs[0]);
    Node copy{.op = node.op, .attributes = node.attributes, .name = node.label()};
    if (const std::optional<Layer> layer = layer_of(graph_, node)) {
      copy.inputs = add_layer(*layer);
    } else if (!keeps_all_names_) {
      copy.name.clear();
    }
    for (size_t i = copy.inputs.size(); i < node.inputs.size(); ++i) {
      copy.inputs.push_back(read(node.inputs[i], integer));
    }
    for (const std::string& output : node.outputs) {
      copy.outputs.push_back(builder_.name_for(output));
    }
    builder_.add(copy);
    note_algorithm(node, copy.outputs[0]);
    for (size_t i = 0; i < node.outputs.size(); ++i) define(node.outputs[i], copy.outputs[i]);
  }

  void note_algorithm(const Node& node, const std::string& output) {
    const auto layer = recipe_.layers.find(node.outputs[0]);
    const int side = layer != recipe_.layers.end() ? layer->second.winograd_side : 0;
    if (side == 0) return;
    const WinogradChoice choice = winograd_choice(
        side, result_.fitted.taps.at({node.outputs[0], side}), params_of(node.inputs[0]).scale);
    algorithms_[std::string(kWinogradKey) + output] = choice.text();
    result_.layers.back().algorithm = fmt::format("Winograd F({},3)", side);
  }

  /// Returns the leading inputs of the layer's new node; the others stay as they are.
  std::vector<std::string> add_layer(const Layer& layer) {
    result_.float_results.push_back(placement_.result_of(layer.output()));
    LayerResult& report = result_.layers.emplace_back(LayerResult{
        .name = layer.node->label(),
        .op = layer.node->op.substr(layer.node->op.rfind('.') + 1),
        .scheme = "float",
        .parameters = layer.weights->size() + (layer.bias != nullptr ? layer.outputs : 0)});
    if (!recipe_.layers.contains(layer.output())) return {};

    const LayerRecipe& recipe = recipe_.layers.at(layer.output());
    const QuantizedWeights& weights = result_.fitted.weights.at(layer.output());
    const bool on_bytes = recipe.activations.on_bytes();
    report.weight_bits = weights.encoded.bits;
    const LayerRecipe computed = as_computed(recipe_, layer);
    if (recipe.weights.code_bits < 8 && recipe.activations.bits < 8) report.algorithm = "paired";
    if (report.weight_bits < 32) report.scheme = name_of(computed.scheme());
    report.weight_sqnr_db = weights.error.sqnr_db();
    report.activation_bits = on_bytes ? bits_of(layer.input()) : computed.activations.bits;

    std::vector<std::string> inputs(2);
    inputs[1 - layer.weights_input()] = read_input(layer, recipe.activations);
    inputs[layer.weights_input()] = builder_.weights(weights.encoded);
    if (needs_barrier(layer, recipe.activations)) inputs[1] = builder_.barrier(inputs[1]);
    if (!layer.takes_bias()) return inputs;
    if (const std::optional<std::string> bias =
            on_bytes ? add_integer_bias(weights, params_of(layer.input()).scale) : std::nullopt) {
      inputs.push_back(*bias);
    } else if (std::ranges::count(weights.bias, 0.0) != layer.outputs) {
      inputs.push_back(builder_.constant(Tensor::vector(weights.bias).cast(DType::kFloat32)));
    }
    return inputs;
  }

  /// ONNX Runtime fuses a DequantizeLinear into a product of floats, and then rounds those to 8
  /// bits.
  bool needs_barrier(const Layer& layer, ActivationRecipe input) const {
    return recipe_.target == Target::kCpu && input.bits > kActivationBits &&
           layer.weights->rank() == 2 && layer.has_visible_input() &&
           !feeds_recurrence(graph_, layer);
  }

  std::string read_input(const Layer& layer, ActivationRecipe recipe) {
    std::string input = read(layer.input(), recipe.on_bytes());
    if (recipe.on_bytes() || recipe.mode == ActivationMode::kFloat) return input;
    const int64_t axes = layer.weights->rank() - 1;
    std::string& rounded = rounded_for_layers_[{input, recipe, axes}];
    if (!rounded.empty()) return rounded;
    rounded = recipe.mode == ActivationMode::kDynamic
                  ? builder_.round_dynamically(input, axes, recipe.bits)
                  : builder_.quantize_and_dequantize(
                        input, result_.fitted.wide_params.at(layer.input()), recipe.bits);
    return rounded;
  }

  /// Absent if an int32 sum has no room for it.
  std::optional<std::string> add_integer_bias(const QuantizedWeights& weights, float input_scale) {
    std::vector<float> scales = channel_scales(weights.encoded);
    std::vector<int32_t> codes;
    for (size_t row = 0; row < scales.size(); ++row) {
      const double code_magnitudes = weights.magnitudes[row] / scales[row];
      scales[row] = accumulator_scale(scales[row], input_scale);
      const std::optional<int32_t> code =
          quantize_bias(weights.bias[row], scales[row], code_magnitudes, kActivationGrid);
      if (!code) return std::nullopt;
      codes.push_back(*code);
    }
    return builder_.integer_bias(codes, scales);
  }

  const Graph& graph_;
  const Recipe& recipe_;
  Placement placement_;
  QdqBuilder builder_;
  /// If not, only layers keep theirs.
  bool keeps_all_names_;
  /// The new name of each value, and of its dequantized form.
  NameMap<std::string> floats_;
  NameMap<std::string> rounded_;
  /// The dynamic and 16-bit forms of new values, by how and over how many axes they are rounded.
  std::map<std::tuple<std::string, ActivationRecipe, int64_t>, std::string> rounded_for_layers_;
  /// As metadata.
  NameMap<std::string> algorithms_;
  QuantizedGraph result_;
};

Fitted fit_numbers(WeightCache& cache, const Recipe& recipe) {
  const Calibration& calibration = cache.calibration();
  const auto params_at = [&](const std::string& value, int bits) {
    return cache.activation_params(value, recipe.calibrator, bits);
  };
  Fitted fitted{.weights = cache.weights(recipe), .taps = cache.taps()};
  const NameMap<int> bits = place_quantizers(calibration.graph, recipe).bits;
  std::vector<std::string> values;
  for (const auto& entry : bits) fitted.params[values.emplace_back(entry.first)] = {};
  cache.pool().for_each(std::ssize(values), [&](int64_t index, int) {
    fitted.params.at(values[index]) = params_at(values[index], bits.at(values[index]));
  });
  for (const Node& node : calibration.graph.nodes) {
    const auto layer = recipe.layers.find(node.outputs[0]);
    if (layer == recipe.layers.end()) continue;
    const ActivationRecipe input = layer->second.activations;
    if (input.mode != ActivationMode::kStatic || input.on_bytes()) continue;
    fitted.wide_params[node.inputs[0]] = params_at(node.inputs[0], input.bits);
  }
  return fitted;
}

}  // namespace

QuantizedGraph apply_recipe(const Graph& graph, const Recipe& recipe, Fitted fitted) {
  return RecipeApplier(graph, recipe, std::move(fitted)).apply();
}

QuantizedGraph apply_recipe(WeightCache& cache, const Recipe& recipe) {
  return apply_recipe(cache.calibration().graph, recipe, fit_numbers(cache, recipe));
}

}  // namespace bitfold
