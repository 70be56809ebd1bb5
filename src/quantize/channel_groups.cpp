#include "quantize/channel_groups.h"

#include <algorithm>
#include <cmath>

#include "graph/links.h"
#include "ops/inference.h"
#include "quantize/placement.h"

namespace bitfold {
namespace {

class GroupFinder {
 public:
  explicit GroupFinder(const Graph& graph)
      : graph_(graph), links_(graph), types_(infer_types(graph)) {}

  std::vector<ChannelGroup> find() {
    for (const Layer& layer : find_layers(graph_)) {
      // Scaling weights that several nodes share would store them several times.
      const bool owns_weights = links_.sole_consumer(layer.node->inputs[1]) != nullptr;
      if (owns_weights && layer.takes_bias()) {
        layers_.emplace(layer.output(), layer);
      }
    }
    std::vector<ChannelGroup> groups;
    for (const auto& entry : layers_) {
      const Layer& layer = entry.second;
      if (seen_.contains(layer.input())) continue;
      ChannelGroup group{.channels = layer.group_inputs * layer.groups};
      if (gather(layer.input(), group)) groups.push_back(std::move(group));
    }
    return groups;
  }

 private:
  Dims dims(const std::string& value) const { return types_.at(value).dims.value_or(Dims{}); }

  bool is_gate(const std::string& value) const {
    return links_.producer(value, "Sigmoid") != nullptr ||
           links_.producer(value, "HardSigmoid") != nullptr;
  }

  /// The inputs which, if all are scaled alike, scale the node's result so.
  std::vector<std::string> carried_inputs(const Node& node) const {
    static const NameSet kUnary = {"AveragePool", "Flatten", "GlobalAveragePool", "LeakyRelu",
                                   "MaxPool"};
    if (node.outputs.size() != 1) return {};
    const std::optional<Range> limits = clamp_limits(graph_, node);
    if (limits && limits->low == 0) return {node.inputs[0]};
    if (node.op == "Flatten" && node.get<int64_t>("axis", 1) != 1) return {};
    if (kUnary.contains(node.op)) return {node.inputs[0]};
    if (node.op == "Reshape" && flattens_single_place(node)) return {node.inputs[0]};

    const auto keeps_rank = [&](const std::string& input) {
      return dims(input).size() == dims(node.outputs[0]).size();
    };
    if (node.op != "Add" && node.op != "Sub" && node.op != "Mul") return {};
    if (!std::ranges::all_of(node.inputs, keeps_rank)) return {};
    if (node.op != "Mul") return node.inputs;
    if (is_gate(node.inputs[0])) return {node.inputs[1]};
    if (is_gate(node.inputs[1])) return {node.inputs[0]};
    return {};
  }

  /// Whether a Reshape turns [batch, channels, 1, ...] into a matrix.
  bool flattens_single_place(const Node& node) const {
    const Dims input = dims(node.inputs[0]);
    return input.size() >= 2 && dims(node.outputs[0]).size() == 2 &&
           std::all_of(input.begin() + 2, input.end(), [](const Dim& dim) { return dim == 1; });
  }

  /// Adds to `group` all that is tied to `start`. Returns whether all of that can be scaled.
  bool gather(const std::string& start, ChannelGroup& group) {
    const auto join = [&](const std::string& value) {
      if (seen_.insert(value).second) group.values.push_back(value);
    };
    join(start);
    bool scalable = true;
    for (size_t next = 0; next < group.values.size(); ++next) {
      const std::string value = group.values[next];
      const Dims shape = dims(value);
      scalable &= shape.size() > 1 && shape[1] == group.channels && !links_.is_output(value);
      scalable &= graph_.constant(value) == nullptr;

      const Node* producer = links_.producer(value);
      const std::vector<std::string> inputs =
          producer != nullptr ? carried_inputs(*producer) : std::vector<std::string>{};
      std::ranges::for_each(inputs, join);
      if (!inputs.empty()) {
        const std::optional<Range> limits = clamp_limits(graph_, *producer);
        if (limits && std::isfinite(limits->high)) group.capped.push_back(value);
      } else if (!layers_.contains(value)) {
        group.entries[value] = std::ssize(shape);
      }

      for (const Node* consumer : links_.consumers(value)) {
        if (const auto reader = layers_.find(consumer->outputs[0]); reader != layers_.end()) {
          group.readers.push_back(reader->second);
        } else if (std::ranges::count(carried_inputs(*consumer), value) ==
                   std::ranges::count(consumer->inputs, value)) {
          join(consumer->outputs[0]);
        } else {
          scalable &= consumer->op == "Shape";
        }
      }
    }
    return scalable;
  }

  const Graph& graph_;
  Links links_;
  NameMap<ValueType> types_;
  NameMap<Layer> layers_;
  NameSet seen_;
};

}  // namespace

std::vector<ChannelGroup> find_channel_groups(const Graph& graph) {
  return GroupFinder(graph).find();
}

}  // namespace bitfold
