#include "quantize/placement.h"

#include <algorithm>
#include <limits>
#include <map>

#include "graph/links.h"
#include "ops/inference.h"
#include "ops/resampling.h"
#include "passes/activations.h"

namespace bitfold {
namespace {

/// What a node can do with bytes.
enum class Role { kNone, kLayer, kMove, kConcat, kAverage, kBinary, kActivation };

Role role_of_op(std::string_view op) {
  using enum Role;
  static const std::map<std::string_view, Role> kRoles = {
      {"MaxPool", kMove},         {"Flatten", kMove},
      {"Reshape", kMove},         {"Transpose", kMove},
      {"Squeeze", kMove},         {"Unsqueeze", kMove},
      {"Slice", kMove},           {"Split", kMove},
      {"Gather", kMove},          {"Concat", kConcat},
      {"AveragePool", kAverage},  {"GlobalAveragePool", kAverage},
      {"Add", kBinary},           {"Sub", kBinary},
      {"Mul", kBinary},           {"Relu", kActivation},
      {"Clip", kActivation},      {"HardSwish", kActivation},
      {"Sigmoid", kActivation},   {"HardSigmoid", kActivation},
      {"LeakyRelu", kActivation}, {"Tanh", kActivation},
      {"Gelu", kActivation},      {"Elu", kActivation},
      {"Selu", kActivation},      {"Softplus", kActivation},
      {"PRelu", kActivation},     {"GlobalMaxPool", kMove},
      {"DepthToSpace", kMove},    {"SpaceToDepth", kMove}};
  const auto found = kRoles.find(op);
  return found == kRoles.end() ? kNone : found->second;
}

class Placer {
 public:
  Placer(const Graph& graph, const Recipe& recipe)
      : graph_(graph), recipe_(recipe), links_(graph), types_(infer_types(graph)) {}

  Placement place() {
    find_integer_nodes(find_byte_sources());
    for (const Node& node : graph_.nodes) fuse_into_producer(node);
    for (const Node& node : graph_.nodes) {
      if (is_integer(node)) {
        quantize_inputs(node);
        if (for_onnxruntime() && node.op == "Conv") quantize_result(node);
      } else if (computes_on_floats(node)) {
        placement_.float_reasons[node.outputs[0]] = float_reason(node);
      }
    }
    share_ranges();
    choose_bits();
    find_moved_values();
    return std::move(placement_);
  }

 private:
  Role role(const Node& node) const {
    if (const auto layer = recipe_.layers.find(node.outputs[0]); layer != recipe_.layers.end()) {
      return layer->second.activations.on_bytes() ? Role::kLayer : Role::kNone;
    }
    if (node.op == "Clip" && !clamp_limits(graph_, node)) return Role::kNone;
    if (node.op == "MaxPool" && node.outputs.size() > 1) return Role::kNone;
    if (node.op == "Resize") return is_nearest_resize(node) ? Role::kMove : Role::kAverage;
    if (node.op == "Pad" && node.get<std::string>("mode", "constant") != "constant")
      return Role::kMove;
    if (node.op == "PRelu" && graph_.constant(node.inputs[1]) == nullptr) return Role::kNone;
    return role_of_op(node.op);
  }

  /// The inputs that hold activations rather than weights, sizes or limits.
  std::span<const std::string> data_inputs(const Node& node) const {
    const bool all = role(node) == Role::kConcat || role(node) == Role::kBinary;
    return std::span(node.inputs).first(all ? node.inputs.size() : 1);
  }

  bool for_onnxruntime() const { return recipe_.target == Target::kOnnxRuntime; }

  bool is_integer(const Node& node) const {
    return placement_.integer_nodes.contains(node.outputs[0]);
  }

  /// The nodes that could work on bytes without quantizing anything for their own sake.
  std::set<const Node*> find_byte_sources() const {
    NameSet available;
    for (const Node& node : graph_.nodes) {
      if (role(node) == Role::kLayer) available.insert(node.inputs[0]);
    }
    std::set<const Node*> able;
    for (const Node& node : graph_.nodes) {
      const auto is_available = [&](const std::string& value) { return available.contains(value); };
      const bool takes_bytes =
          role(node) != Role::kNone && std::ranges::all_of(data_inputs(node), is_available);
      if (takes_bytes) able.insert(&node);
      // Scaling by a constant is done in float, but need not keep what follows in float.
      const bool rescales = node.op == "Mul" && graph_.constant(node.inputs[1]) != nullptr &&
                            is_available(node.inputs[0]);
      if (takes_bytes || rescales) available.insert(node.outputs.begin(), node.outputs.end());
    }
    return able;
  }

  void find_integer_nodes(const std::set<const Node*>& able) {
    NameSet wanted;
    const auto is_wanted = [&](const std::string& value) { return wanted.contains(value); };
    const auto is_output = [&](const std::string& value) { return links_.is_output(value); };
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      const Node& node = graph_.nodes[i];
      const bool leads_to_layer = std::ranges::any_of(node.outputs, is_wanted) &&
                                  std::ranges::none_of(node.outputs, is_output);
      if (!able.contains(&node) || (role(node) != Role::kLayer && !leads_to_layer)) continue;
      placement_.integer_nodes.insert(node.outputs[0]);
      wanted.insert(data_inputs(node).begin(), data_inputs(node).end());
    }
  }

  /// The integer node that makes `value` for one reader alone, or null.
  const Node* private_producer(const std::string& value) const {
    const Node* producer = links_.producer(value);
    const bool is_private = producer != nullptr && links_.sole_consumer(value) != nullptr;
    return is_private && is_integer(*producer) ? producer : nullptr;
  }

  /// Whether an activation after this node can be part of a layer's kernel.
  bool ends_with_sum(const Node& node) const {
    const auto is_fused = [&](const std::string& value) {
      return placement_.fused.contains(value);
    };
    return role(node) == Role::kLayer ||
           (node.op == "Add" && std::ranges::any_of(node.inputs, is_fused));
  }

  /// The operand of an Add that is the accumulator of a layer; of the later one if both are.
  const Node* residual_layer(const Node& add) const {
    const std::optional<Dims>& dims = types_.at(add.inputs[0]).dims;
    if (!dims || dims != types_.at(add.inputs[1]).dims) return nullptr;
    const Node* latest = nullptr;
    for (const std::string& input : add.inputs) {
      const Node* producer = private_producer(input);
      if (producer == nullptr || role(*producer) != Role::kLayer) continue;
      if (latest == nullptr || producer > latest) latest = producer;
    }
    return latest;
  }

  /// The gate of a SiLU is never rounded, nor is its input if a layer makes that for it alone.
  void fuse_swish(const Node& gate, const Node& product) {
    const std::string& input = gate.inputs[0];
    const Node* producer = links_.producer(input);
    const bool joins_layer = producer != nullptr && is_integer(*producer) &&
                             ends_with_sum(*producer) && links_.consumers(input).size() == 2 &&
                             !links_.is_output(input);
    if (!joins_layer && !is_integer(product)) return;
    if (joins_layer) placement_.fused[input] = product.outputs[0];
    placement_.fused[gate.outputs[0]] = product.outputs[0];
    placement_.integer_nodes.insert({gate.outputs[0], product.outputs[0]});
  }

  void fuse_into_producer(const Node& node) {
    // ONNX Runtime's kernels take in nothing but a clamp that their quantizer implies.
    if (for_onnxruntime() && clamp_limits(graph_, node).value_or(Range{1, 1}).low != 0) return;
    if (const Node* gate = swish_gate(links_, node)) return fuse_swish(*gate, node);
    const Node* host = nullptr;
    if (node.op == "Add" && is_integer(node)) {
      host = residual_layer(node);
    } else if (role(node) == Role::kActivation) {
      const Node* producer = private_producer(node.inputs[0]);
      const bool clamps_binary = producer != nullptr && role(*producer) == Role::kBinary &&
                                 swish_gate(links_, *producer) == nullptr &&
                                 clamp_limits(graph_, node).has_value();
      if (clamps_binary || (producer != nullptr && ends_with_sum(*producer))) host = producer;
    }
    if (host == nullptr) return;
    placement_.fused[host->outputs[0]] = node.outputs[0];
    placement_.integer_nodes.insert(node.outputs[0]);
  }

  /// A layer that was given more precision would gain nothing from it if it read the bytes.
  bool needs_more_than_bytes(const std::string& value) const {
    const auto is_finer_layer = [&](const Node* node) {
      return role(*node) != Role::kLayer && layer_of(graph_, *node).has_value();
    };
    return links_.is_output(value) || std::ranges::any_of(links_.consumers(value), is_finer_layer);
  }

  void quantize_inputs(const Node& node) {
    for (const std::string& value : data_inputs(node)) {
      if (placement_.fused.contains(value)) continue;
      placement_.quantized.emplace(value, value);
      const Node* producer = links_.producer(value);
      if (producer != nullptr && is_integer(*producer) && !needs_more_than_bytes(value)) {
        placement_.bytes_only.insert(value);
      }
    }
  }

  /// ONNX Runtime's integer convolution cannot give floats.
  void quantize_result(const Node& node) {
    const std::string& value = placement_.result_of(node.outputs[0]);
    placement_.quantized.emplace(value, value);
    if (!links_.is_output(value)) placement_.bytes_only.insert(value);
  }

  // Where bytes are only moved, the range of what is read later decides, since what a MaxPool or a
  // Slice discards needs no codes. That is possible only if nothing else reads the input.
  void share_ranges() {
    NameMap<std::string>& source = placement_.quantized;
    for (const Node& node : graph_.nodes) {
      if (!is_integer(node) || (role(node) != Role::kMove && role(node) != Role::kConcat)) continue;
      // The range of a whole Concat may not imply the Relu of one part, which would then stay.
      if (for_onnxruntime() && role(node) == Role::kConcat) continue;
      for (const std::string& input : data_inputs(node)) {
        const bool is_free = source.at(input) == input && links_.sole_consumer(input) != nullptr;
        if (is_free && node.outputs.size() == 1) {
          source.at(input) = node.outputs[0];
        } else if (role(node) == Role::kMove) {
          for (const std::string& output : node.outputs) {
            if (source.contains(output)) source.at(output) = input;
          }
        }
      }
    }
    for (auto& entry : source) {
      while (source.at(entry.second) != entry.second) entry.second = source.at(entry.second);
    }
  }

  void find_moved_values() {
    const NameMap<std::string>& source = placement_.quantized;
    for (const Node& node : graph_.nodes) {
      if (!is_integer(node) || (role(node) != Role::kMove && role(node) != Role::kConcat)) continue;
      for (const std::string& output : node.outputs) {
        const auto has_its_range = [&](const std::string& input) {
          return source.contains(output) && source.at(input) == source.at(output);
        };
        if (std::ranges::all_of(data_inputs(node), has_its_range)) placement_.moved.insert(output);
      }
    }
  }

  void choose_bits() {
    for (const Node& node : graph_.nodes) {
      if (role(node) != Role::kLayer) continue;
      int& bits = placement_.bits[placement_.quantized.at(node.inputs[0])];
      bits = std::max(bits, recipe_.layers.at(node.outputs[0]).activations.bits);
    }
    for (const auto& entry : placement_.quantized)
      placement_.bits.emplace(entry.second, kActivationBits);
  }

  bool computes_on_floats(const Node& node) const {
    if (const auto layer = recipe_.layers.find(node.outputs[0]); layer != recipe_.layers.end()) {
      const LayerRecipe way = is_recurrence(node) ? as_computed(recipe_, {&node}) : layer->second;
      return way.activations == kFloatActivations && !Layer{&node}.is_embedding();
    }
    const bool only_moves = is_control_flow(node) || node.op == "Identity" || node.op == "Cast" ||
                            node.op == "Concat" ||
                            (role(node) == Role::kMove && node.op != "MaxPool");
    return !only_moves && types_.at(node.outputs[0]).dtype == DType::kFloat32;
  }

  std::string float_reason(const Node& node) const {
    const auto is_weight_only = [](const auto& entry) {
      return entry.second.activations == kFloatActivations;
    };
    if (std::ranges::all_of(recipe_.layers, is_weight_only)) return "only weights are quantized";
    if (const std::optional<Layer> layer = layer_of(graph_, node)) {
      if (!recipe_.layers.contains(layer->output())) return "it is too sensitive to quantize";
      if (layer->is_recurrent() || feeds_recurrence(graph_, *layer)) {
        return "its state is too small or too sensitive to gain by rounding";
      }
      if (layer->has_irregular_bias()) {
        return "its bias is not one constant for each channel, so only its weights are quantized";
      }
      return recipe_.layers.at(layer->output()).weights.granularity == Granularity::kGroup
                 ? "its groups of weights do not fit the integer kernels"
                 : "its input is too sensitive to quantize";
    }
    if (node.op == "Conv" || node.op == "Gemm" || node.op == "MatMul") {
      return "its second input is not one matrix of constant, finite weights";
    }
    if (placement_.integer_nodes.empty())
      return "activations are quantized only as layers read them";
    if (role(node) == Role::kNone) return "it has no integer kernel";
    const auto is_constant = [&](const std::string& value) {
      return graph_.constant(value) != nullptr;
    };
    if (std::ranges::any_of(data_inputs(node), is_constant)) return "it has a float constant";
    return "it is not between integer layers, so rounding would only add error";
  }

  const Graph& graph_;
  const Recipe& recipe_;
  Links links_;
  NameMap<ValueType> types_;
  Placement placement_;
};

}  // namespace

const std::string& Placement::result_of(const std::string& value) const {
  const std::string* result = &value;
  while (fused.contains(*result)) result = &fused.at(*result);
  return *result;
}

Placement place_quantizers(const Graph& graph, const Recipe& recipe) {
  return Placer(graph, recipe).place();
}

std::optional<Range> clamp_limits(const Graph& graph, const Node& node) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (node.op == "Relu") return Range{0, kInfinity};
  if (node.op != "Clip") return std::nullopt;
  const auto limit = [&](size_t input, float absent) -> std::optional<float> {
    if (node.input(input).empty()) return absent;
    const Tensor* value = graph.constant(node.input(input));
    if (value == nullptr || value->size() != 1) return std::nullopt;
    return value->to_vector<float>()[0];
  };
  const std::optional<float> low = limit(1, -kInfinity);
  const std::optional<float> high = limit(2, kInfinity);
  if (!low || !high || !(*low <= *high)) return std::nullopt;
  return Range{*low, *high};
}

}  // namespace bitfold
