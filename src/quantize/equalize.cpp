#include "quantize/equalize.h"

#include <algorithm>

#include "graph/links.h"
#include "graph/patch.h"
#include "passes/rewrite.h"
#include "quantize/channel_divisors.h"

namespace bitfold {
namespace {

bool gains_from_scaling(const ChannelGroup& group, const Recipe& recipe) {
  const auto has_recipe = [&](const Layer& layer) {
    return recipe.layers.contains(layer.output());
  };
  return std::ranges::all_of(group.readers, has_recipe) &&
         std::ranges::any_of(group.readers, [&](const Layer& layer) {
           const LayerRecipe& own = recipe.layers.at(layer.output());
           return is_equalized(own) || uses_awq(own.weights.rounding);
         });
}

/// Whether a Mul in float after `entry` would be of use.
bool admits_mul(const std::string& entry, const ChannelGroup& group, const Recipe& recipe,
                const Placement& placement, const Links& links) {
  if (!placement.bytes_only.contains(entry)) return true;
  // It would break ONNX Runtime's chain of integer nodes.
  if (recipe.target == Target::kOnnxRuntime) return false;
  // It would read bytes, with the narrow channels lost already.
  const auto keeps_bytes = [&](const Node* consumer) {
    return placement.integer_nodes.contains(consumer->outputs[0]) &&
           std::ranges::count(group.readers, consumer, &Layer::node) == 0;
  };
  return !group.is_branch || std::ranges::none_of(links.consumers(entry), keeps_bytes);
}

std::vector<ChannelGroup> groups_to_scale(const Graph& graph, const Recipe& recipe,
                                          const Placement& placement) {
  const Links links(graph);
  std::vector<ChannelGroup> groups = find_channel_groups(graph);
  std::erase_if(groups, [&](const ChannelGroup& group) {
    return !gains_from_scaling(group, recipe) ||
           !std::ranges::all_of(group.entries, [&](const std::string& entry) {
             return admits_mul(entry, group, recipe, placement, links);
           });
  });
  // Other runtimes take a step for each Mul.
  for (ChannelGroup& group : groups)
    group.has_free_entries &= recipe.target == Target::kCpu || group.entries.empty();
  std::erase_if(groups, [&](const ChannelGroup& group) {
    return recipe.target != Target::kCpu && !group.origins.empty();
  });
  return groups;
}

/// Rewrites a graph to divide the channels of its groups.
class ChannelDivider {
 public:
  ChannelDivider(const Graph& graph, NameMap<ChannelStatistics>& statistics)
      : graph_(graph), statistics_(statistics), links_(graph), patch_(graph) {}

  void divide(const ChannelGroup& group, const Divisors& divisors) {
    for (const Layer& layer : group.readers) input_divisors_[layer.output()] = divisors;
    for (const Layer& layer : group.writers) output_divisors_[layer.output()] = divisors;
    for (const Node* node : group.affine_nodes) {
      const Tensor reciprocals = factors(group, node->outputs[0], divisors);
      for (std::string& input : edited(*node).inputs) {
        const Tensor* constant = graph_.constant(input);
        if (constant == nullptr) continue;
        input = patch_.add_constant(input, compute("Mul", {*constant, reciprocals}));
      }
    }
    for (const std::string& entry : group.entries) insert_mul(group, entry, divisors);
    for (const ChannelOrigin& origin : group.origins) divide_origin(origin, divisors);
    if (group.is_branch) return;
    for (const auto& entry : group.values) {
      if (statistics_.contains(entry.first)) statistics_.at(entry.first).divide(divisors);
    }
  }

  Graph finish() {
    for (const Layer& layer : find_layers(graph_)) {
      const Divisors& inputs = input_divisors_[layer.output()];
      const Divisors& outputs = output_divisors_[layer.output()];
      if (!inputs.empty() || !outputs.empty()) rescale(layer, inputs, outputs);
    }
    for (const auto& [value, divisors] : curve_divisors_) scale_curve(value, divisors);
    for (const auto& [node, replacement] : edits_) patch_.replace(*node, replacement);
    return patch_.apply();
  }

 private:
  Node& edited(const Node& node) { return edits_.try_emplace(&node, node).first->second; }

  /// The reciprocals of the divisors, shaped to broadcast over a value of the group.
  static Tensor factors(const ChannelGroup& group, const std::string& value, Divisors divisors) {
    const int64_t rank = group.values.at(value);
    Shape shape(rank - index_of(group.axis, rank), 1);
    shape[0] = group.channels;
    for (float& divisor : divisors) divisor = 1 / divisor;
    return Tensor::of(shape, divisors);
  }

  void insert_mul(const ChannelGroup& group, const std::string& entry, const Divisors& divisors) {
    const std::string scaled = patch_.fresh_name(entry + "_equalized");
    const std::string constant = patch_.add_constant("factors", factors(group, entry, divisors));
    patch_.add({"Mul", {entry, constant}, {scaled}});
    for (const Node* consumer : links_.consumers(entry)) {
      if (group.is_branch && std::ranges::count(group.readers, consumer, &Layer::node) == 0)
        continue;
      std::ranges::replace(edited(*consumer).inputs, entry, scaled);
    }
    if (!statistics_.contains(entry)) return;
    statistics_.emplace(scaled, statistics_.at(entry)).first->second.divide(divisors);
    if (!group.is_branch) statistics_.erase(entry);
  }

  /// Other groups may divide other channels of the same value.
  void divide_origin(const ChannelOrigin& origin, const Divisors& divisors) {
    Divisors own;
    for (const int64_t target : origin.targets) own.push_back(target >= 0 ? divisors[target] : 1);
    if (statistics_.contains(origin.value)) statistics_.at(origin.value).divide(own);
    if (origin.kind == ChannelOrigin::Kind::kPassed) return;
    Divisors& all = (origin.kind == ChannelOrigin::Kind::kLayer ? output_divisors_
                                                                : curve_divisors_)[origin.value];
    all.resize(own.size(), 1);
    std::ranges::transform(all, own, all.begin(), std::multiplies());
  }

  void scale_curve(const std::string& value, const Divisors& divisors) {
    Node& curve = edited(*links_.producer(value));
    const Node* before = links_.producer(curve.inputs[0]);
    if (before->op != "Conv") before = links_.producer(before->inputs[0]);
    const ChannelGroup whole{.channels = std::ssize(divisors),
                             .values = {{value, graph_.constant(before->inputs[1])->rank()}}};
    curve.outputs[0] = patch_.fresh_name(value);
    patch_.add({"Mul",
                {curve.outputs[0], patch_.add_constant("factors", factors(whole, value, divisors))},
                {value}});
  }

  void rescale(const Layer& layer, const Divisors& inputs, const Divisors& outputs) {
    const Tensor matrix = layer.matrix();
    Tensor scaled(DType::kFloat32, matrix.shape());
    for (int64_t row = 0; row < layer.outputs; ++row) {
      rescale_row(layer, matrix, row, inputs, outputs,
                  &scaled.mutable_values<float>()[row * layer.depth()]);
    }
    Node& node = edited(*layer.node);
    node.inputs[1] = patch_.add_constant(
        node.inputs[1], layer.is_matmul() ? compute("Transpose", {scaled})
                                          : scaled.reshaped(layer.weights->shape()));
    if (layer.bias == nullptr || outputs.empty()) return;
    std::vector<float> bias = layer.bias->to_vector<float>();
    std::ranges::transform(bias, outputs, bias.begin(), std::divides());
    node.inputs[2] = patch_.add_constant(node.inputs[2], Tensor::vector(bias));
  }

  const Graph& graph_;
  NameMap<ChannelStatistics>& statistics_;
  Links links_;
  Patch patch_;
  std::map<const Node*, Node> edits_;
  /// By Layer::output().
  NameMap<Divisors> input_divisors_;
  NameMap<Divisors> output_divisors_;
  /// By the activation's output.
  NameMap<Divisors> curve_divisors_;
};

}  // namespace

NameMap<ChannelStatistics> channels_to_observe(const Graph& graph, const Recipe& recipe,
                                               const NameSet& quantized) {
  NameMap<ChannelStatistics> statistics;
  for (const ChannelGroup& group :
       groups_to_scale(graph, recipe, place_quantizers(graph, recipe))) {
    for (const ChannelOrigin& origin : group.origins) {
      if (quantized.contains(origin.value))
        statistics.try_emplace(origin.value, std::ssize(origin.targets), group.axis);
    }
    for (const auto& entry : group.values) {
      const std::string& value = entry.first;
      if (quantized.contains(value) || std::ranges::count(group.capped, value) > 0 ||
          std::ranges::count(group.readers, value, &Layer::input) > 0) {
        statistics.try_emplace(value, group.channels, group.axis);
      }
    }
  }
  for (const std::string& value : quantized) statistics.try_emplace(value, 1);
  return statistics;
}

Graph equalize_channels(const Graph& graph, const Recipe& recipe,
                        NameMap<ChannelStatistics>& statistics, ThreadPool& pool) {
  const Placement placement = place_quantizers(graph, recipe);
  const std::vector<ChannelGroup> groups = groups_to_scale(graph, recipe, placement);
  std::vector<Divisors> divisors(groups.size());
  pool.for_each(std::ssize(groups), [&](int64_t index, int) {
    divisors[index] = choose_divisors(groups[index], recipe, placement, statistics);
  });
  ChannelDivider divider(graph, statistics);
  for (size_t index = 0; index < groups.size(); ++index) {
    if (!divisors[index].empty()) divider.divide(groups[index], divisors[index]);
  }
  return divider.finish();
}

}  // namespace bitfold
