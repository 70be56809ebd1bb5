#include "quantize/channel_groups.h"

#include <algorithm>
#include <cmath>

#include "graph/links.h"
#include "ops/inference.h"
#include "ops/resampling.h"
#include "passes/activations.h"
#include "quantize/placement.h"

namespace bitfold {
namespace {

ChannelAxis channel_axis_of(const Layer& layer) {
  return layer.is_matmul() ? ChannelAxis::kLast : ChannelAxis::kSecond;
}

class GroupFinder {
 public:
  explicit GroupFinder(const Graph& graph)
      : graph_(graph), links_(graph), types_(infer_types(graph)) {}

  std::vector<ChannelGroup> find() {
    for (const Layer& layer : find_layers(graph_)) {
      // Scaling weights that several nodes share would store them several times.
      const bool owns_weights = links_.sole_consumer(layer.node->inputs[1]) != nullptr;
      if (owns_weights && layer.has_visible_input() && !layer.has_irregular_bias()) {
        layers_.emplace(layer.output(), layer);
      }
    }
    std::vector<ChannelGroup> groups;
    for (const bool as_branch : {false, true}) {
      for (const auto& entry : layers_) {
        const Layer& layer = entry.second;
        if (taken_.contains(layer.input())) continue;
        ChannelGroup group{layer.group_inputs * layer.groups, channel_axis_of(layer)};
        if (!(as_branch ? branch_off(layer.input(), group) : gather(layer.input(), group)))
          continue;
        for (const auto& value : group.values) taken_.insert(value.first);
        trace_entry(group);
        group.has_free_entries =
            !as_branch && std::ranges::all_of(group.entries, [&](const std::string& value) {
              return is_layer_curve(graph_, links_, value);
            });
        groups.push_back(std::move(group));
      }
    }
    return groups;
  }

 private:
  Dims dims(const std::string& value) const { return types_.at(value).dims.value_or(Dims{}); }

  bool has_channels(const std::string& value, const ChannelGroup& group) const {
    const Dims shape = dims(value);
    return shape.size() > 1 && shape[index_of(group.axis, std::ssize(shape))] == group.channels &&
           graph_.constant(value) == nullptr;
  }

  /// The layer with this output, if its channels lie as the group's do.
  const Layer* layer_making(const std::string& value, const ChannelGroup& group) const {
    const auto found = layers_.find(value);
    const bool fits = found != layers_.end() && channel_axis_of(found->second) == group.axis;
    return fits ? &found->second : nullptr;
  }

  bool is_gate(const std::string& value) const {
    return links_.producer(value, "Sigmoid") != nullptr ||
           links_.producer(value, "HardSigmoid") != nullptr;
  }

  /// Whether the node is a Mul, Add or Sub with a constant that stays small once it is divided.
  bool is_affine(const Node& node, const ChannelGroup& group) const {
    if (node.op != "Add" && node.op != "Sub" && node.op != "Mul") return false;
    const int64_t rank = std::ssize(dims(node.outputs[0]));
    return std::ranges::any_of(node.inputs, [&](const std::string& input) {
      const Tensor* constant = graph_.constant(input);
      if (constant == nullptr) return false;
      const int64_t axis = index_of(group.axis, rank) - (rank - constant->rank());
      return constant->size() == 1 ||
             (axis >= 0 && axis < constant->rank() && constant->shape()[axis] == group.channels);
    });
  }

  bool has_own_gain(const Node& node, const ChannelGroup& group) const {
    const auto is_constant = [&](const std::string& input) {
      return graph_.constant(input) != nullptr;
    };
    return node.op == "LayerNormalization" && node.outputs.size() == 1 &&
           group.axis == ChannelAxis::kLast &&
           std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant);
  }

  /// The inputs which, if all are scaled alike, scale the node's result so.
  std::vector<std::string> carried_inputs(const Node& node, const ChannelGroup& group) const {
    if (node.outputs.size() != 1 || swish_gate(links_, node) != nullptr) return {};
    const std::optional<Range> limits = clamp_limits(graph_, node);
    if ((limits && limits->low == 0) || node.op == "LeakyRelu" || node.op == "PRelu")
      return {node.inputs[0]};
    if (group.axis == ChannelAxis::kSecond && keeps_second_axis(node)) return {node.inputs[0]};
    if (node.op != "Add" && node.op != "Sub" && node.op != "Mul") return {};

    std::vector<std::string> inputs = node.inputs;
    if (is_affine(node, group)) {
      if (node.op == "Mul") return {};
      std::erase_if(inputs, [&](const auto& input) { return graph_.constant(input) != nullptr; });
    }
    const auto keeps_rank = [&](const std::string& input) {
      return dims(input).size() == dims(node.outputs[0]).size();
    };
    if (!std::ranges::all_of(inputs, keeps_rank)) return {};
    if (node.op != "Mul") return inputs;
    // A product is linear in either operand: the one that is gated, or that a layer makes for it.
    for (const size_t i : {1, 0}) {
      if (is_gate(inputs[1 - i])) return {inputs[i]};
    }
    for (const std::string& input : inputs) {
      if (layers_.contains(input) && links_.sole_consumer(input) != nullptr) return {input};
    }
    return {};
  }

  bool keeps_second_axis(const Node& node) const {
    if (node.op == "Flatten") return node.get<int64_t>("axis", 1) == 1;
    if (node.op == "Reshape") return flattens_single_place(node);
    return node.op == "AveragePool" || node.op == "GlobalAveragePool" || node.op == "MaxPool" ||
           is_nearest_resize(node);
  }

  /// Whether a Reshape turns [batch, channels, 1, ...] into a matrix.
  bool flattens_single_place(const Node& node) const {
    const Dims input = dims(node.inputs[0]);
    return input.size() >= 2 && dims(node.outputs[0]).size() == 2 &&
           std::all_of(input.begin() + 2, input.end(), [](const Dim& dim) { return dim == 1; });
  }

  /// Notes how `value` comes to be divided, and returns the values that must be divided for that.
  std::vector<std::string> add_source(const std::string& value, ChannelGroup& group) const {
    if (const Layer* writer = layer_making(value, group)) {
      group.writers.push_back(*writer);
      return {};
    }
    const Node* producer = links_.producer(value);
    std::vector<std::string> inputs;
    if (producer != nullptr) inputs = carried_inputs(*producer, group);
    const bool scales_itself =
        producer != nullptr &&
        (is_affine(*producer, group) ? producer->op == "Mul" || !inputs.empty()
                                     : has_own_gain(*producer, group));
    if (scales_itself) {
      group.affine_nodes.push_back(producer);
    } else if (inputs.empty()) {
      group.entries.push_back(value);
    } else if (const auto limits = clamp_limits(graph_, *producer);
               limits && std::isfinite(limits->high)) {
      group.capped.push_back(value);
    }
    return inputs;
  }

  /// Adds to `group` all that is tied to `start`. Returns whether all of that can be scaled.
  bool gather(const std::string& start, ChannelGroup& group) const {
    std::vector<std::string> pending = {start};
    while (!pending.empty()) {
      const std::string value = std::move(pending.back());
      pending.pop_back();
      if (group.values.contains(value)) continue;
      if (!has_channels(value, group) || links_.is_output(value) || taken_.contains(value))
        return false;
      group.values[value] = std::ssize(dims(value));
      std::ranges::move(add_source(value, group), std::back_inserter(pending));

      for (const Node* consumer : links_.consumers(value)) {
        if (const Layer* reader = layer_making(consumer->outputs[0], group)) {
          group.readers.push_back(*reader);
        } else if (std::ranges::count(carried_inputs(*consumer, group), value) ==
                   std::ranges::count(consumer->inputs, value)) {
          pending.push_back(consumer->outputs[0]);
        } else if (consumer->op != "Shape") {
          return false;
        }
      }
    }
    return true;
  }

  /// Does without the Mul at a group's only source, if that is joined or shuffled from layers.
  void trace_entry(ChannelGroup& group) const {
    if (group.is_branch || group.axis != ChannelAxis::kSecond || group.entries.size() != 1 ||
        !group.writers.empty() || !group.affine_nodes.empty()) {
      return;
    }
    group.origins = trace_channels(graph_, links_, types_, group.entries[0]);
    if (!group.origins.empty()) group.entries.clear();
  }

  bool branch_off(const std::string& value, ChannelGroup& group) const {
    if (!has_channels(value, group)) return false;
    group.values[value] = std::ssize(dims(value));
    group.entries = {value};
    group.is_branch = true;
    for (const Node* consumer : links_.consumers(value)) {
      if (const Layer* reader = layer_making(consumer->outputs[0], group)) {
        group.readers.push_back(*reader);
      }
    }
    return true;
  }

  const Graph& graph_;
  Links links_;
  NameMap<ValueType> types_;
  NameMap<Layer> layers_;
  NameSet taken_;
};

}  // namespace

std::vector<ChannelGroup> find_channel_groups(const Graph& graph) {
  return GroupFinder(graph).find();
}

}  // namespace bitfold
