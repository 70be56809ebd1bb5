#include "quantize/apply.h"

#include "numerics/accumulator.h"
#include "quantize/placement.h"
#include "quantize/qdq_builder.h"
#include "quantize/weights.h"

namespace bitfold {
namespace {

class RecipeApplier {
 public:
  RecipeApplier(const Calibration& calibration, const Recipe& recipe, ThreadPool& pool)
      : calibration_(calibration),
        graph_(calibration.graph),
        recipe_(recipe),
        pool_(pool),
        ranges_(choose_ranges(calibration, recipe.calibrator, pool)),
        placement_(place_quantizers(graph_, recipe)),
        builder_(graph_) {}

  QuantizedGraph apply() {
    for (const Port& input : graph_.inputs) define(input.name, input.name);
    for (const Node& node : graph_.nodes) {
      add_node(node);
      const auto reason = placement_.float_reasons.find(node.outputs[0]);
      if (reason == placement_.float_reasons.end()) continue;
      result_.float_nodes.push_back({node.label(), node.op, reason->second});
    }
    for (const std::string& value : result_.float_results) {
      result_.results.push_back(read(value, true));
    }
    result_.graph = builder_.finish();
    result_.graph.metadata[std::string(kFormatKey)] = kFormatVersion;
    return std::move(result_);
  }

 private:
  QuantParams params_of(const std::string& value) const {
    return choose_affine(ranges_.at(placement_.quantized.at(value)), kActivationGrid);
  }

  /// Records that `name` holds `value` in the new graph, and quantizes it if that is planned.
  void define(const std::string& value, const std::string& name) {
    floats_[value] = name;
    if (placement_.quantized.contains(value)) {
      rounded_[value] = builder_.quantize_and_dequantize(name, params_of(value));
    }
  }

  /// The name under which an integer or a float node reads `value`.
  std::string read(const std::string& value, bool integer) {
    if (value.empty()) return value;
    if (!floats_.contains(value)) define(value, builder_.constant(*graph_.constant(value)));
    const bool takes_bytes = integer || placement_.bytes_only.contains(value);
    return takes_bytes && rounded_.contains(value) ? rounded_.at(value) : floats_.at(value);
  }

  /// Whether the node is a clamp that the quantizer after it would repeat.
  bool is_implied(const Node& node) const {
    const std::optional<Range> limits = clamp_limits(graph_, node);
    if (!limits || !placement_.fused.contains(node.inputs[0]) ||
        !placement_.bytes_only.contains(node.outputs[0])) {
      return false;
    }
    const QuantParams params = params_of(node.outputs[0]);
    return quantize_value(limits->low, params, kActivationGrid) == kActivationGrid.min &&
           quantize_value(limits->high, params, kActivationGrid) == kActivationGrid.max;
  }

  void add_node(const Node& node) {
    if (is_implied(node)) return define(node.outputs[0], floats_.at(node.inputs[0]));
    const bool integer = placement_.integer_nodes.contains(node.outputs[0]);
    Node copy{.op = node.op, .attributes = node.attributes, .name = node.label()};
    if (const std::optional<Layer> layer = layer_of(graph_, node)) {
      copy.inputs = add_layer(*layer);
    }
    for (size_t i = copy.inputs.size(); i < node.inputs.size(); ++i) {
      copy.inputs.push_back(read(node.inputs[i], integer));
    }
    for (const std::string& output : node.outputs) {
      copy.outputs.push_back(builder_.name_for(output));
    }
    builder_.add(copy);
    for (size_t i = 0; i < node.outputs.size(); ++i) define(node.outputs[i], copy.outputs[i]);
  }

  /// Returns the leading inputs of the layer's new node; the others stay as they are.
  std::vector<std::string> add_layer(const Layer& layer) {
    result_.float_results.push_back(placement_.result_of(layer.output()));
    LayerResult& report = result_.layers.emplace_back(LayerResult{
        .name = layer.node->label(),
        .op = layer.node->op,
        .scheme = "float",
        .parameters = layer.weights->size() + (layer.bias != nullptr ? layer.outputs : 0)});
    if (!recipe_.layers.contains(layer.output())) return {};

    const LayerRecipe& recipe = recipe_.layers.at(layer.output());
    const bool integer = recipe.activations.on_bytes();
    LayerInput input;
    if (integer) input.scale = params_of(layer.input()).scale;
    if (calibration_.moments.contains(layer.output())) {
      input.moments = &calibration_.moments.at(layer.output());
    }
    const QuantizedWeights weights = quantize_weights(layer, recipe.weights, input, pool_);
    report.scheme = name_of(recipe.scheme());
    report.weight_bits = recipe.weights.bits;
    report.weight_sqnr_db = weights.error.sqnr_db();
    if (integer) report.activation_bits = kActivationBits;

    std::vector<std::string> inputs = {
        read(layer.input(), integer),
        builder_.dequantize(layer.as_weights(weights.codes), weights.scales,
                            layer.is_matmul() ? 1 : 0)};
    if (!layer.takes_bias()) return inputs;
    if (input.scale) {
      inputs.push_back(add_integer_bias(weights, *input.scale));
    } else if (std::ranges::count(weights.bias, 0.0) != layer.outputs) {
      inputs.push_back(builder_.constant(Tensor::vector(weights.bias).cast(DType::kFloat32)));
    }
    return inputs;
  }

  std::string add_integer_bias(const QuantizedWeights& weights, float input_scale) {
    std::vector<float> scales(weights.scales.size());
    std::vector<int32_t> codes(scales.size());
    for (int64_t row = 0; row < std::ssize(scales); ++row) {
      scales[row] = accumulator_scale(weights.scales[row], input_scale);
      codes[row] = quantize_bias(weights.bias[row], scales[row], row_of<int8_t>(weights.codes, row),
                                 kActivationGrid);
    }
    return builder_.dequantize(Tensor::vector(codes), scales, 0);
  }

  const Calibration& calibration_;
  const Graph& graph_;
  const Recipe& recipe_;
  ThreadPool& pool_;
  NameMap<Range> ranges_;
  Placement placement_;
  QdqBuilder builder_;
  /// The new name of each value, and of its dequantized form.
  NameMap<std::string> floats_;
  NameMap<std::string> rounded_;
  QuantizedGraph result_;
};

}  // namespace

QuantizedGraph apply_recipe(WeightCache& cache, const Recipe& recipe) {
  return RecipeApplier(cache.calibration(), recipe, cache.pool()).apply();
}

}  // namespace bitfold
