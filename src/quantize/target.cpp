#include "quantize/target.h"

#include "graph/links.h"
#include "graph/patch.h"
#include "passes/weight_nodes.h"

namespace bitfold {
namespace {

/// Why ONNX Runtime would run such a layer slowly, and the remedy. Empty if it would not.
std::string_view onnxruntime_objection(const LayerRecipe& recipe) {
  const ActivationRecipe& activations = recipe.activations;
  if (activations.mode == ActivationMode::kDynamic) {
    return "it has no integer kernel with a range for each sample; use --scheme static or "
           "weight-only";
  }
  if (activations.mode == ActivationMode::kStatic && activations.bits != kActivationBits) {
    return "its integer kernels take 8-bit activations; give --act-bits 8 or 32";
  }
  if (recipe.weights.affine) {
    return "its integer convolution takes no zero point for each channel; leave out --affine";
  }
  if (recipe.weights.granularity == Granularity::kGroup) {
    return "it decodes weights in groups again at every call; use --granularity channel";
  }
  return {};
}

class Respeller {
 public:
  explicit Respeller(const Graph& graph) : graph_(graph), links_(graph), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (node.op == "QuantizeLinear") round_output(node);
      if (node.op == "DequantizeLinear") respell_weights(node);
      if (node.op == "HardSigmoid" || node.op == "HardSwish") respell_gate(node);
    }
    return patch_.apply();
  }

 private:
  std::string add(Node node) {
    node.outputs = {patch_.fresh_name("o")};
    patch_.add(node);
    return node.outputs[0];
  }
  std::string constant(const Tensor& value) { return patch_.add_constant("o", value); }
  std::string byte(uint8_t value) { return constant(Tensor::scalar(value)); }
  std::string number(float value) { return constant(Tensor::scalar(value)); }

  /// A Conv fuses only if nothing reads its float result. So a graph output takes the rounded one.
  void round_output(const Node& quantize) {
    const std::string& value = quantize.inputs[0];
    const Node* producer = links_.producer(value);
    if (!links_.is_output(value) || !ends_convolution(producer)) return;
    Node inner = *producer;
    Node rounding = quantize;
    rounding.inputs[0] = inner.outputs[0] = patch_.fresh_name("o");
    patch_.replace(*producer, inner);
    patch_.replace(quantize, rounding);
    const Node& dequantize = *links_.consumers(quantize.outputs[0])[0];
    patch_.replace(dequantize, {dequantize.op, dequantize.inputs, {value}});
    patch_.redirect(dequantize.outputs[0], value);
  }

  bool ends_convolution(const Node* node) const {
    if (node != nullptr && (node->op == "Relu" || node->op == "Clip")) {
      node = links_.producer(node->inputs[0]);
    }
    return node != nullptr && node->op == "Conv";
  }

  /// Weights that a layer in float reads must not pass a DequantizeLinear, which it never folds.
  void respell_weights(const Node& dequantize) {
    const std::string& value = dequantize.outputs[0];
    const auto computes_in_float = [&](const Node* reader) {
      if (reader->op == "Gather") return reader->inputs[0] == value;
      return reader->input(1) == value &&
             links_.producer(reader->inputs[0], "DequantizeLinear") == nullptr;
    };
    if (!std::ranges::all_of(links_.consumers(value), computes_in_float)) return;
    std::optional<EncodedWeights> weights =
        read_weights(graph_, links_, value, dequantize.get<int64_t>("axis", 0));
    if (!weights || weights->zeros || weights->group_size > 0) return;
    std::vector<uint8_t> labels(element_count(weights->shape));
    unpack_labels(weights->labels, weights->bits, 0, labels);
    weights->labels = pack_labels(Tensor::vector(labels), weights->bits);
    weights->table = weights->table.cast(DType::kFloat32);
    const GraphSink sink{[&](const Tensor& tensor) { return constant(tensor); },
                         [&](Node node) { return add(std::move(node)); }};
    patch_.remove(dequantize);
    patch_.redirect(value, write_weights(*weights, sink));
  }

  // It has no integer HardSigmoid, but `clip(alpha x + beta, 0, 1)` is an integer Add of
  // `beta / alpha` that saturates, with its codes then read at `alpha` times their scale.
  void respell_gate(const Node& node) {
    const std::string& x = node.inputs[0];
    const Node* quantize = links_.sole_consumer(node.outputs[0], "QuantizeLinear");
    if (quantize == nullptr || links_.producer(x, "DequantizeLinear") == nullptr) return;
    const bool is_swish = node.op == "HardSwish";
    const float alpha = is_swish ? 1.0F / 6 : node.get<float>("alpha", 0.2F);
    const float beta = node.get<float>("beta", 0.5F);
    const float scale =
        is_swish ? 1.0F / 255 : graph_.constant(quantize->inputs[1])->values<float>()[0];
    if (!(alpha > 0 && beta > 0)) return;

    const std::string offset = add({"DequantizeLinear", {byte(1), number(beta / alpha), byte(0)}});
    const Node shift{"Add", {x, offset}, {}, {}, node.name};
    const Node saturate{"QuantizeLinear", {add(shift), number(scale / alpha), byte(0)}};
    if (is_swish) {
      const std::string gate = add({"DequantizeLinear", {add(saturate), number(scale), byte(0)}});
      patch_.replace(node, {"Mul", {x, gate}, node.outputs});
    } else {
      patch_.replace(*quantize, {saturate.op, saturate.inputs, quantize->outputs});
    }
  }

  const Graph& graph_;
  Links links_;
  Patch patch_;
};

}  // namespace

bool runs_well_on(Target target, const LayerRecipe& recipe) {
  return target == Target::kCpu || onnxruntime_objection(recipe).empty();
}

void check_target(Target target, const LayerRecipe& recipe) {
  if (runs_well_on(target, recipe)) return;
  bad_input("--target onnxruntime would run this slowly, since {}", onnxruntime_objection(recipe));
}

Graph respell_for_onnxruntime(const Graph& graph) {
  return Respeller(graph).run();
}

}  // namespace bitfold
