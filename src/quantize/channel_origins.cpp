#include "quantize/channel_origins.h"

#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/resampling.h"
#include "passes/activations.h"
#include "quantize/layer.h"

namespace bitfold {
namespace {

bool is_own_conv(const Graph& graph, const Links& links, const Node* node) {
  const std::optional<Layer> layer =
      node != nullptr && node->op == "Conv" ? layer_of(graph, *node) : std::nullopt;
  return layer && layer->takes_bias() && links.sole_consumer(node->inputs[1]) != nullptr;
}

class OriginTracer {
 public:
  OriginTracer(const Graph& graph, const Links& links, const NameMap<ValueType>& types)
      : graph_(graph), links_(links), types_(types) {}

  std::vector<ChannelOrigin> trace(const std::string& value) && {
    follow(value, first_axes(channels(value)), 0);
    return std::move(origins_);
  }

 private:
  /// Zero if it is not known.
  int64_t channels(const std::string& value) const {
    const Dims dims = types_.at(value).dims.value_or(Dims());
    return dims.size() > 2 && dims[1].is_number() ? dims[1].value() : 0;
  }

  /// For each channel of a node's output, the channel of input `index` that it is proportional to,
  /// or -1. Empty for a node that mixes channels or bends values.
  Shape sources(const Node& node, size_t index, const std::string& output) const {
    constexpr std::array kKeeping{"Relu", "LeakyRelu", "PRelu", "MaxPool", "AveragePool"};
    const int64_t inputs = channels(node.inputs[index]);
    Shape found = first_axes(channels(output));
    if (inputs == 0 || (index > 0 && node.op != "Concat")) return {};
    if (std::ranges::count(kKeeping, node.op) > 0 || is_nearest_resize(node)) {
      return std::ssize(found) == inputs && node.outputs.size() == 1 ? found : Shape();
    }
    if ((node.op != "Gather" && node.op != "Concat" && node.op != "Split") ||
        node.get<int64_t>("axis", 0) != 1)
      return {};
    if (node.op == "Gather") {
      const Tensor* indices = graph_.constant(node.inputs[1]);
      if (indices == nullptr || indices->rank() != 1) return {};
      found = indices->to_vector<int64_t>();
      const bool is_plain = std::ranges::all_of(found, [&](int64_t i) {
        return i >= 0 && i < inputs && std::ranges::count(found, i) == 1;
      });
      return is_plain ? found : Shape();
    }
    int64_t shift = 0;
    for (size_t i = 0; i < index; ++i) shift -= channels(node.inputs[i]);
    for (size_t i = 0; node.outputs[i] != output; ++i) shift += channels(node.outputs[i]);
    for (int64_t& source : found)
      source = source + shift >= 0 && source + shift < inputs ? source + shift : -1;
    return found;
  }

  /// Drops the channels of `value` that anything but `reader` takes too.
  void keep_private(const std::string& value, const Node& reader, Shape& targets) const {
    if (links_.is_output(value) || std::ranges::count(reader.inputs, value) > 1) targets.clear();
    for (const Node* other : links_.consumers(value)) {
      if (other == &reader || other->op == "Shape" || targets.empty()) continue;
      const Shape taken = other->op == "Gather" ? sources(*other, 0, other->outputs[0]) : Shape();
      if (taken.empty()) targets.clear();
      for (const int64_t channel : taken) targets[channel] = -1;
    }
  }

  /// Returns `targets` without those that cannot be scaled.
  Shape follow(const std::string& value, const Shape& targets, int depth) {
    using enum ChannelOrigin::Kind;
    constexpr int kDeepest = 64;
    const Node* node = links_.producer(value);
    const auto is_traced = [](int64_t target) { return target >= 0; };
    if (node == nullptr || depth > kDeepest || std::ranges::none_of(targets, is_traced)) return {};
    if (depth > 0 && (is_own_conv(graph_, links_, node) || is_layer_curve(graph_, links_, value))) {
      origins_.push_back({value, node->op == "Conv" ? kLayer : kCurve, targets});
      return targets;
    }
    Shape reached(targets.size(), -1);
    for (size_t index = 0; index < node->inputs.size(); ++index) {
      const std::string& input = node->inputs[index];
      const Shape from = input.empty() ? Shape() : sources(*node, index, value);
      if (from.empty()) continue;
      Shape earlier(channels(input), -1);
      for (size_t i = 0; i < from.size(); ++i) {
        if (from[i] >= 0) earlier[from[i]] = targets[i];
      }
      keep_private(input, *node, earlier);
      earlier = follow(input, earlier, depth + 1);
      for (size_t i = 0; i < from.size() && !earlier.empty(); ++i) {
        if (from[i] >= 0) reached[i] = earlier[from[i]];
      }
    }
    if (depth > 0 && std::ranges::any_of(reached, is_traced))
      origins_.push_back({value, kPassed, reached});
    return reached;
  }

  const Graph& graph_;
  const Links& links_;
  const NameMap<ValueType>& types_;
  std::vector<ChannelOrigin> origins_;
};

}  // namespace

bool is_layer_curve(const Graph& graph, const Links& links, const std::string& value) {
  const Node* node = links.producer(value);
  if (node == nullptr) return false;
  const Node* gate = swish_gate(links, *node);
  if (gate == nullptr && node->op != "HardSwish" && node->op != "Gelu") return false;
  const std::string& sum = (gate != nullptr ? gate : node)->inputs[0];
  return is_own_conv(graph, links, links.producer(sum)) &&
         links.consumers(sum).size() == (gate != nullptr ? 2U : 1U);
}

std::vector<ChannelOrigin> trace_channels(const Graph& graph, const Links& links,
                                          const NameMap<ValueType>& types,
                                          const std::string& value) {
  return OriginTracer(graph, links, types).trace(value);
}

}  // namespace bitfold
