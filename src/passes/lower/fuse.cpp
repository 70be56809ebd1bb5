#include <algorithm>

#include "graph/own_format.h"
#include "graph/patch.h"
#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "ops/linear/winograd_choice.h"
#include "ops/unary.h"
#include "passes/lower/codes.h"
#include "passes/lower/integer_weights.h"
#include "passes/lower/passes.h"
#include "passes/rewrite.h"
#include "passes/weight_nodes.h"

namespace bitfold {
namespace {

/// A node that grows by taking in its neighbours.
struct Fused {
  Node node;
  Fusion fusion;
  /// The nodes after it that it has taken in.
  std::vector<const Node*> absorbed;

  const std::string& output() const { return node.outputs[0]; }
  void absorb(const Node& next) {
    absorbed.push_back(&next);
    node.outputs = next.outputs;
  }
};

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph), links_(graph), finder_(graph, links_), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (patch_.touches(node)) continue;
      Fused fused{node};
      fused.node.name = node.label();
      if (!grow(fused)) continue;
      fused.fusion.store_in(fused.node);
      for (const Node* absorbed : fused.absorbed) patch_.remove(*absorbed);
      patch_.replace(node, std::move(fused.node));
    }
    return patch_.apply();
  }

 private:
  bool grow(Fused& fused) {
    const std::string op = fused.node.op;
    if (is_layer(fused.node)) {
      const bool integer = take_weights(fused);
      take_residual(fused, integer);
      if (!take_slopes(fused)) take_activation(fused, true);
      take_gains(fused);
      if (integer) take_quantize(fused);  // The float kernels finish fastest in floats.
      take_max_pool(fused);
      return true;
    }
    if (op == "Gather") return take_embedding(fused) || picks_channels(fused);
    if (op == "Resize") {
      fused.node.op = "bitfold.Resize";
      return take_codes(fused, 0, fused.fusion.input) && take_quantize(fused);
    }
    if (op == "bitfold.AveragePool") {
      take_codes(fused, 0, fused.fusion.input);
      take_quantize(fused);
      return true;
    }
    if (op == "Add" || op == "Sub" || op == "Mul") {
      fused.node.op = "bitfold." + op;
      take_activation(fused, false);
      return take_codes(fused, 0, fused.fusion.input) &&
             take_codes(fused, 1, fused.fusion.second) && take_quantize(fused);
    }
    fused.fusion.activation = activation_of(fused.node);
    if (!fused.fusion.activation) return false;
    fused.node = {
        "bitfold.Lookup", {fused.node.inputs[0]}, fused.node.outputs, {}, fused.node.name};
    return take_codes(fused, 0, fused.fusion.input) && take_quantize(fused);
  }

  std::optional<Unary> activation_of(const Node& node) const {
    return unary_of(node, graph_.constant(node.input(1)), graph_.constant(node.input(2)));
  }

  /// Reads an input's codes rather than the floats made from them.
  bool take_codes(Fused& fused, size_t input, std::optional<QuantParams>& params) const {
    const std::optional<Codes> codes = finder_.source(fused.node.inputs[input]);
    if (!codes) return false;
    fused.node.inputs[input] = codes->name;
    params = codes->params;
    return true;
  }

  /// Returns whether the layer computes in integers.
  bool take_weights(Fused& fused) {
    Node& layer = fused.node;
    layer.inputs.resize(kLayerInputs);
    const std::optional<EncodedWeights> weights = weights_of_layer(graph_, links_, layer);
    if (!weights || weights->bits == 32) return false;
    attach_weights(*weights, layer, patch_);
    const std::optional<Codes> codes = finder_.source(layer.inputs[kLayerInput]);
    const Node* rounding = dynamic_rounding(layer);
    if (!codes && rounding == nullptr) return false;
    const std::optional<Tensor> bias = integer_layer_bias(
        graph_, links_, layer, *weights, codes ? std::optional(codes->params) : std::nullopt);
    if (!bias) return false;
    layer.inputs[kLayerBias] = patch_.add_constant("bias", *bias);
    const int32_t highest = codes ? highest_code_in(*codes)
                                  : graph_.constant(rounding->inputs[2])->to_vector<int32_t>()[0];
    layer.attributes[std::string(kNarrowInput)] = int64_t{highest <= INT8_MAX};
    if (codes) return take_codes(fused, kLayerInput, fused.fusion.input);

    std::vector<std::string>& outputs = dynamic_codes_[rounding];
    if (outputs.empty()) {
      outputs = {patch_.fresh_name("codes"), patch_.fresh_name("ranges")};
      patch_.add({"bitfold.DynamicQuantize", rounding->inputs, outputs, {}, rounding->label()});
    }
    layer.inputs[kLayerInput] = outputs[0];
    layer.inputs[kLayerRanges] = outputs[1];
    return true;
  }

  /// The zero point counts too, since padding has it.
  int32_t highest_code_in(const Codes& codes) const {
    const Node* maker = links_.producer(codes.name);
    while (maker != nullptr && only_picks_values(*maker)) maker = links_.producer(maker->inputs[0]);
    if (maker == nullptr || maker->op != "QuantizeLinear") return UINT8_MAX;
    return std::max(highest_code_of(*maker), codes.params.zero_point);
  }

  /// The DynamicRound before a layer, if each of the layer's sums lies within one of its slices.
  const Node* dynamic_rounding(const Node& layer) const {
    const Node* rounding = links_.producer(layer.inputs[kLayerInput], kDynamicRoundOp);
    if (rounding == nullptr) return nullptr;
    const std::optional<Dims>& dims = finder_.type(rounding->inputs[0]).dims;
    const bool fits =
        dims && (layer.op == "bitfold.Linear" ||
                 graph_.constant(rounding->inputs[1])->size() + 1 == std::ssize(*dims));
    return fits ? rounding : nullptr;
  }

  bool take_embedding(Fused& fused) {
    const Node gather = fused.node;
    std::optional<EncodedWeights> weights = read_weights(graph_, links_, gather.inputs[0], 0);
    if (!weights) weights = read_weights(graph_, links_, gather.inputs[0], 1);
    if (!weights || weights->bits == 32 || gather.get<int64_t>("axis", 0) != 0) return false;
    fused.node = {"bitfold.Embedding", {gather.inputs[1]}, gather.outputs, {}, gather.name};
    attach_weights(*weights, fused.node, patch_);
    return true;
  }

  bool picks_channels(Fused& fused) const {
    const ValueType& type = finder_.type(fused.node.inputs[0]);
    const Tensor* indices = graph_.constant(fused.node.inputs[1]);
    const auto axis = fused.node.get<int64_t>("axis", 0);
    fused.node.op = "bitfold.PickChannels";
    return (type.dtype == DType::kUint8 || type.dtype == DType::kFloat32) && type.dims &&
           type.dims->size() > 2 && axis + 1 == std::ssize(*type.dims) && indices != nullptr &&
           indices->rank() == 1;
  }

  void take_residual(Fused& fused, bool integer) const {
    const Node* add = links_.sole_consumer(fused.output(), "Add");
    if (add == nullptr || patch_.touches(*add)) return;
    const std::string& residual = other_operand(*add, fused.output());
    const std::optional<Dims>& own = finder_.type(fused.output()).dims;
    const std::optional<Dims>& other = finder_.type(residual).dims;
    if (!own || own != other) return;
    fused.node.inputs[kLayerResidual] = residual;
    if (integer) take_codes(fused, kLayerResidual, fused.fusion.second);
    fused.absorb(*add);
  }

  void take_activation(Fused& fused, bool may_curve) const {
    const Node* next = links_.sole_consumer(fused.output());
    const std::optional<Unary> activation = next == nullptr ? std::nullopt : activation_of(*next);
    if (!activation || (!may_curve && activation->op != UnaryOp::kClip)) return;
    fused.fusion.activation = activation;
    fused.absorb(*next);
  }

  /// Equalization leaves a Mul by a constant per channel after an activation that it cannot cross.
  void take_gains(Fused& fused) const {
    const Node* product = links_.sole_consumer(fused.output(), "Mul");
    if (product == nullptr || !fused.fusion.has_curve()) return;
    const std::string& gains = other_operand(*product, fused.output());
    if (!is_channel_constant(gains, fused.output())) return;
    fused.node.inputs[kLayerGains] = gains;
    fused.absorb(*product);
  }

  bool take_slopes(Fused& fused) const {
    const Node* next = links_.sole_consumer(fused.output(), "PRelu");
    if (next == nullptr || !is_channel_constant(next->inputs[1], fused.output())) return false;
    fused.node.inputs[kLayerSlopes] = next->inputs[1];
    fused.fusion.activation = Unary{UnaryOp::kLeakyRelu};
    fused.absorb(*next);
    return true;
  }

  /// The size of a constant, which may have been moved to channels-last; 0 for other values.
  int64_t constant_size(std::string value) const {
    for (const Node* maker = nullptr; (maker = links_.producer(value)) != nullptr &&
                                      (maker->op == "Transpose" || maker->op == "Unsqueeze");) {
      value = maker->inputs[0];
    }
    const Tensor* constant = graph_.constant(value);
    return constant != nullptr ? constant->size() : 0;
  }

  /// Whether `value` is a constant with one number for all of a layer's outputs, or one for each.
  bool is_channel_constant(const std::string& value, const std::string& output) const {
    const Dims own = finder_.type(output).dims.value_or(Dims{});
    const Dims other = finder_.type(value).dims.value_or(Dims{});
    const int64_t size = constant_size(value);
    return other.size() <= own.size() &&
           (size == 1 || (!other.empty() && other.back() == own.back() && other.back() == size));
  }

  /// The largest sum gives the largest code, if no residual or curve comes between.
  void take_max_pool(Fused& fused) const {
    const Node* pool = links_.sole_consumer(fused.output(), "bitfold.MaxPool");
    if (pool == nullptr || !fused.node.has(kWinogradKey) || !fused.fusion.output ||
        fused.fusion.has_curve() || !fused.node.inputs[kLayerResidual].empty() ||
        pool->get<Shape>("kernel_shape", {}) != Shape{2, 2} ||
        pool->get<Shape>("strides", {}) != Shape{2, 2} || !lists_only(*pool, "pads", 0) ||
        !lists_only(*pool, "dilations", 1) || pool->get<int64_t>("ceil_mode", 0) != 0 ||
        pool->get<std::string>("auto_pad", "").starts_with("SAME")) {
      return;
    }
    fused.node.attributes[std::string(kPoolsByTwo)] = int64_t{1};
    fused.absorb(*pool);
  }

  bool take_quantize(Fused& fused) const {
    const std::optional<Codes> codes = finder_.sink(fused.output());
    if (!codes) return false;
    fused.fusion.output = codes->params;
    fused.fusion.highest_code = highest_code_of(*codes->node);
    fused.absorb(*codes->node);
    return true;
  }

  const Graph& graph_;
  Links links_;
  CodeFinder finder_;
  Patch patch_;
  /// The outputs of the bitfold.DynamicQuantize that stands for a DynamicRound.
  std::map<const Node*, std::vector<std::string>> dynamic_codes_;
};

}  // namespace

Graph fuse_operators(const Graph& graph) {
  return Fuser(graph).run();
}

}  // namespace bitfold
