#include "quantize/prune/ties.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/inference.h"
#include "ops/pad.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "passes/rewrite.h"

namespace bitfold {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

/// Follows channels forward through the graph. Each layer starts a set, and sets merge where their
/// channels meet. Set 0 holds all that must stay.
class TieFinder {
 public:
  explicit TieFinder(const Graph& graph) : graph_(graph), types_(infer_types(graph)) {}

  ChannelTies find() {
    for (const Node& node : graph_.nodes) {
      followed_.assign(node.inputs.size(), false);
      const std::optional<ChannelLayout> layout = follow(node);
      if (layout) ties_.layouts.emplace(node.outputs[0], *layout);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.op == "Shape") continue;
        if (!layout || !followed_[i]) pin(node.inputs[i]);
      }
    }
    for (const Port& output : graph_.outputs) pin(output.name);
    pin_measured_values();
    number_sets();
    return std::move(ties_);
  }

 private:
  static constexpr size_t kPinned = 0;
  using Layout = std::optional<ChannelLayout>;

  size_t root(size_t set) {
    while (parents_[set] != set) set = parents_[set] = parents_[parents_[set]];
    return set;
  }

  void merge(const ChannelRun& run, size_t other) {
    const size_t a = root(run.set.value_or(kPinned));
    const size_t b = root(other);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  const ChannelLayout* layout_of(const std::string& value) const {
    const auto found = ties_.layouts.find(value);
    return found == ties_.layouts.end() ? nullptr : &found->second;
  }

  void pin(const std::string& value) {
    if (const ChannelLayout* layout = layout_of(value)) {
      for (const ChannelRun& run : layout->runs) merge(run, kPinned);
    }
  }

  /// Empty if the rank is unknown.
  Dims dims(const std::string& value) const {
    if (const Tensor* constant = graph_.constant(value)) {
      return {constant->shape().begin(), constant->shape().end()};
    }
    return types_.at(value).dims.value_or(Dims{});
  }

  void cut(const Node& node, size_t input, int64_t axis, const ChannelLayout& layout) {
    ties_.cuts.push_back(
        {static_cast<size_t>(&node - graph_.nodes.data()), input, {axis, layout.runs}});
  }

  /// The layout of the node's output. Marks in `followed_` the inputs whose channels are free to
  /// go.
  Layout follow(const Node& node) {
    if (node.outputs.size() != 1 || dims(node.outputs[0]).empty()) return std::nullopt;
    if (const std::optional<Layer> layer = layer_of(graph_, node)) {
      if (!layer->has_visible_input() || shares_weights(graph_, *layer)) return std::nullopt;
      return layer->groups == 1 ? follow_dense(*layer) : follow_depthwise(*layer);
    }
    if (node.op == "MatMul") return follow_stacked_product(node);
    if (is_one_of(node, {"Where", "Add", "Sub", "Mul", "Div", "Min", "Max", "Pow"})) {
      return follow_elementwise(node);
    }
    if (node.op == "Concat") return follow_concat(node);
    const ChannelLayout* input = layout_of(node.input(0));
    if (input == nullptr) return std::nullopt;
    followed_[0] = true;
    if (node.op == "Flatten") return follow_flatten(node, *input);
    if (node.op == "Reshape") return follow_heads(node, *input);
    const std::optional<int64_t> axis = axis_after(node, input->axis);
    return axis ? Layout({*axis, input->runs}) : std::nullopt;
  }

  void cut_outputs(const Layer& layer, const ChannelLayout& layout) {
    cut(*layer.node, 1, layer.output_axis(), layout);
    if (layer.takes_bias()) cut(*layer.node, 2, 0, layout);
  }

  Layout follow_dense(const Layer& layer) {
    const int64_t axis = layer.is_matmul() ? std::ssize(dims(layer.output())) - 1 : 1;
    const ChannelLayout* input = layout_of(layer.input());
    if (input != nullptr && input->axis == axis) {
      followed_[0] = true;
      cut(*layer.node, 1, 1 - layer.output_axis(), *input);
      ties_.readers.push_back(layer);
    }
    const size_t set = parents_.size();
    parents_.push_back(layer.has_irregular_bias() ? kPinned : set);
    const ChannelLayout layout{axis, {{set, layer.outputs}}};
    cut_outputs(layer, layout);
    return layout;
  }

  Layout follow_depthwise(const Layer& layer) {
    const ChannelLayout* input = layout_of(layer.input());
    if (input == nullptr || input->axis != 1 || layer.group_inputs != 1 ||
        layer.has_irregular_bias()) {
      return std::nullopt;
    }
    followed_[0] = true;
    ChannelLayout layout = *input;
    for (ChannelRun& run : layout.runs) run.repeat *= layer.outputs / layer.groups;
    cut_outputs(layer, layout);
    return layout;
  }

  bool tie(const ChannelLayout& a, const ChannelLayout& b) {
    const auto alike = [](const ChannelRun& x, const ChannelRun& y) {
      return x.channels == y.channels && x.repeat == y.repeat;
    };
    if (!std::ranges::equal(a.runs, b.runs, alike)) return false;
    for (size_t i = 0; i < a.runs.size(); ++i) merge(a.runs[i], b.runs[i].set.value_or(kPinned));
    return true;
  }

  Layout follow_elementwise(const Node& node) {
    const auto lead = std::ranges::find_if(node.inputs, [&](const std::string& input) {
      return layout_of(input) != nullptr && layout_of(input)->entries() > 1;
    });
    if (lead == node.inputs.end()) return std::nullopt;
    ChannelLayout layout = ties_.layouts.at(*lead);
    const int64_t from_end = std::ssize(dims(*lead)) - layout.axis;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Dims shape = dims(node.inputs[i]);
      const int64_t axis = std::ssize(shape) - from_end;
      if (axis < 0 || shape[axis] == 1) continue;
      const ChannelLayout* operand = layout_of(node.inputs[i]);
      if (graph_.constant(node.inputs[i]) != nullptr) {
        cut(node, i, axis, layout);
      } else if (operand == nullptr || operand->axis != axis || !tie(layout, *operand)) {
        return std::nullopt;
      }
      followed_[i] = true;
    }
    layout.axis = std::ssize(dims(node.outputs[0])) - from_end;
    return layout;
  }

  Layout follow_concat(const Node& node) {
    ChannelLayout layout{node.get<int64_t>("axis")};
    if (layout.axis < 0) layout.axis += std::ssize(dims(node.outputs[0]));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ChannelLayout* part = layout_of(node.inputs[i]);
      followed_[i] = part != nullptr && part->axis == layout.axis;
      if (followed_[i]) {
        layout.runs.insert(layout.runs.end(), part->runs.begin(), part->runs.end());
        continue;
      }
      const Dim size = dims(node.inputs[i])[layout.axis];
      if (!size.is_number()) return std::nullopt;
      layout.runs.push_back({std::nullopt, size.value()});
    }
    return layout;
  }

  /// A channel's entries stay together if only the batch and axes of size 1 come before it.
  Layout follow_flatten(const Node& node, ChannelLayout layout) const {
    const Dims shape = dims(node.inputs[0]);
    if (node.get<int64_t>("axis", 1) != 1 || layout.axis < 1) return std::nullopt;
    const Dim before = product_of(std::span(shape).subspan(1, layout.axis - 1));
    const Dim after = product_of(std::span(shape).subspan(layout.axis + 1));
    if (before != 1 || !after.is_number() || after == 0) return std::nullopt;
    layout.axis = 1;
    for (ChannelRun& run : layout.runs) run.repeat *= after.value();
    return layout;
  }

  /// A Reshape that splits the last axis into heads, or joins them again.
  Layout follow_heads(const Node& node, ChannelLayout layout) {
    const Dims from = dims(node.inputs[0]);
    const Dims to = dims(node.outputs[0]);
    const int64_t axis = layout.axis;
    const bool splits = std::ssize(from) == axis + 1 && std::ssize(to) == axis + 2;
    const bool joins = std::ssize(from) == axis + 2 && std::ssize(to) == axis + 1;
    const Dim size = splits ? to.back() : from.back();
    if ((!splits && !joins) || layout.runs.size() != 1 || !size.is_number() || size == 0 ||
        !std::equal(from.begin(), from.begin() + axis, to.begin())) {
      return std::nullopt;
    }
    ChannelRun& run = layout.runs[0];
    Shape open(axis, 0);
    open.push_back(-1);
    if (joins) {
      run.repeat *= size.value();
    } else {
      if (run.repeat != 1 || run.channels % size.value() != 0) return std::nullopt;
      group_into_heads(root(run.set.value_or(kPinned)), size.value());
      run.channels /= size.value();
      open.push_back(size.value());
    }
    ties_.open_shapes[&node - graph_.nodes.data()] = open;
    return layout;
  }

  /// Makes each `size` neighbouring channels of a set one, wherever the set has been seen.
  void group_into_heads(size_t set, int64_t size) {
    if (set == kPinned) return;
    head_sets_.push_back(set);
    const auto regroup = [&](ChannelLayout& layout) {
      for (ChannelRun& run : layout.runs) {
        if (root(run.set.value_or(kPinned)) != set) continue;
        run.channels /= size;
        run.repeat *= size;
      }
    };
    for (ConstantCut& entry : ties_.cuts) regroup(entry.layout);
    for (auto& entry : ties_.layouts) regroup(entry.second);
  }

  /// A product of two stacks of matrices treats each head by itself.
  Layout follow_stacked_product(const Node& node) {
    const ChannelLayout* left = layout_of(node.inputs[0]);
    const ChannelLayout* right = layout_of(node.inputs[1]);
    const int64_t rank = std::ssize(dims(node.outputs[0]));
    const auto is_stacked = [&](const ChannelLayout* layout, size_t input) {
      return layout != nullptr && std::ssize(dims(node.inputs[input])) == rank &&
             layout->axis < rank - 2;
    };
    if (!is_stacked(left, 0) || !is_stacked(right, 1) || left->axis != right->axis ||
        !tie(*left, *right)) {
      return std::nullopt;
    }
    followed_.assign(2, true);
    return *left;
  }

  /// A value whose shape is read keeps it, unless only the Reshapes that will be opened read that.
  void pin_measured_values() {
    std::set<std::string_view> read;
    for (const Port& output : graph_.outputs) read.insert(output.name);
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      const Node& node = graph_.nodes[i];
      if (std::ranges::none_of(node.outputs, [&](const auto& y) { return read.contains(y); }))
        continue;
      if (node.op == "Shape") pin(node.inputs[0]);
      read.insert(node.inputs.begin(), node.inputs.end() - (ties_.open_shapes.contains(i) ? 1 : 0));
    }
  }

  /// Where an axis of the first input ends up, if the node treats each entry of it by itself.
  std::optional<int64_t> axis_after(const Node& node, int64_t axis) const {
    const int64_t rank = std::ssize(dims(node.inputs[0]));
    const std::vector<Operand> operands = operands_of(node, graph_, types_);
    if (node.op == "Transpose") {
      if (!node.has("perm")) return rank - 1 - axis;
      const auto& order = node.get<Shape>("perm");
      const auto found = std::ranges::find(order, axis);
      return found == order.end() ? std::nullopt : std::optional(found - order.begin());
    }
    if (is_one_of(node, {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"})) {
      const std::optional<std::vector<bool>> reduced = reduced_axes({node, operands});
      if (!reduced || (*reduced)[axis]) return std::nullopt;
      if (node.get<int64_t>("keepdims", 1) != 0) return axis;
      return axis - std::count(reduced->begin(), reduced->begin() + axis, true);
    }
    bool stays = is_one_of(node, {"Identity", "Neg", "IsNaN"}) ||
                 unary_of(node, graph_.constant(node.input(1)), graph_.constant(node.input(2)));
    if (is_one_of(node, {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"})) {
      stays = axis == 1;
    } else if (node.op == "Softmax") {
      stays = (node.get<int64_t>("axis", -1) + rank) % rank != axis;
    } else if (node.op == "Pad") {
      const std::optional<Dims> amounts = pad_amounts({node, operands});
      stays = amounts && (*amounts)[axis] == 0 && (*amounts)[rank + axis] == 0;
    }
    return stays ? std::optional(axis) : std::nullopt;
  }

  /// Numbers the merged sets from 0, and takes the pinned channels out of them.
  void number_sets() {
    std::map<size_t, size_t> numbers;
    const auto renumber = [&](ChannelLayout& layout) {
      for (ChannelRun& run : layout.runs) {
        const size_t set = root(run.set.value_or(kPinned));
        run.set.reset();
        if (set == kPinned) continue;
        if (numbers.emplace(set, numbers.size()).second) ties_.widths.push_back(run.channels);
        run.set = numbers.at(set);
      }
    };
    for (ConstantCut& entry : ties_.cuts) renumber(entry.layout);
    for (auto& entry : ties_.layouts) renumber(entry.second);
    ties_.are_heads.resize(ties_.widths.size());
    for (const size_t set : head_sets_) {
      if (numbers.contains(root(set))) ties_.are_heads[numbers.at(root(set))] = true;
    }
  }

  const Graph& graph_;
  NameMap<ValueType> types_;
  ChannelTies ties_;
  std::vector<size_t> parents_{kPinned};
  std::vector<size_t> head_sets_;
  std::vector<bool> followed_;
};

}  // namespace

int64_t ChannelLayout::entries() const {
  int64_t total = 0;
  for (const ChannelRun& run : runs) total += run.channels * run.repeat;
  return total;
}

int64_t ChannelLayout::entries(std::span<const int64_t> widths) const {
  int64_t total = 0;
  for (const ChannelRun& run : runs) {
    total += (run.set ? widths[*run.set] : run.channels) * run.repeat;
  }
  return total;
}

ChannelTies find_channel_ties(const Graph& graph) {
  return TieFinder(graph).find();
}

Tensor cut_channels(const Tensor& tensor, const ChannelLayout& layout, const KeptChannels& kept) {
  std::vector<int64_t> entries;
  int64_t first = 0;
  for (const ChannelRun& run : layout.runs) {
    for (int64_t i = 0; i < run.channels * run.repeat; ++i) {
      if (!run.set || std::ranges::binary_search(kept[*run.set], i / run.repeat)) {
        entries.push_back(first + i);
      }
    }
    first += run.channels * run.repeat;
  }
  if (std::ssize(entries) == first) return tensor;
  return compute("Gather", {tensor, Tensor::vector(entries)}, {{"axis", layout.axis}});
}

Graph narrow_graph(Graph graph, const ChannelTies& ties, const KeptChannels& kept) {
  for (const auto& [index, shape] : ties.open_shapes) {
    graph.nodes[index].attributes.clear();
    set_constant_input(graph, graph.nodes[index], 1, Tensor::vector(shape));
  }
  for (const ConstantCut& cut : ties.cuts) {
    Node& node = graph.nodes[cut.node];
    if (node.input(cut.input).empty()) continue;
    const Tensor whole = graph.constants.at(node.inputs[cut.input]);
    const Tensor part = cut_channels(whole, cut.layout, kept);
    if (part.size() == whole.size()) continue;
    set_constant_input(graph, node, cut.input, part);
    if (const auto groups = node.get<int64_t>("group", 1); groups > 1 && cut.input == 1) {
      node.attributes["group"] = groups * part.shape()[0] / whole.shape()[0];
    }
  }
  return graph;
}

}  // namespace bitfold
