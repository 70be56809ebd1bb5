#include <algorithm>
#include <array>

#include "graph/links.h"
#include "graph/own_format.h"
#include "graph/patch.h"
#include "ops/arguments.h"
#include "ops/inference.h"
#include "ops/unary.h"
#include "passes/lower.h"
#include "passes/lower/passes.h"

namespace bitfold {
namespace {

/// The permutation that moves axis 1 to the end, or back from there.
Shape channel_permutation(size_t rank, bool to_last) {
  Shape perm = first_axes(rank);
  std::rotate(perm.begin() + 1, to_last ? perm.begin() + 2 : perm.end() - 1, perm.end());
  return perm;
}

/// The runtime's form of an operator that needs channels-last images; empty for others.
std::string image_operator(const Node& node) {
  const std::string& op = node.op;
  if (node.outputs.size() > 1) return "";
  if (op == "Conv") return "bitfold.Conv";
  if (op == "MaxPool" || op == "GlobalMaxPool") return "bitfold.MaxPool";
  if (op == "AveragePool" || op == "GlobalAveragePool") return "bitfold.AveragePool";
  return "";
}

class ChannelMover {
 public:
  explicit ChannelMover(const Graph& graph)
      : graph_(graph), links_(graph), types_(infer_types(graph)), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      Node moved = node;
      moved.name = node.label();
      if (const std::string op = image_operator(node); !op.empty()) {
        moved.op = op;
        if (node.op.starts_with("Global")) moved.attributes.clear();
        move(node, std::move(moved), 1);
      } else if (const size_t count = image_inputs(node); count > 0) {
        if (node.has(kFollowsChannels))
          moved.attributes[std::string(kFollowsChannels)] = int64_t{1};
        move_axes(moved);
        move(node, std::move(moved), count);
      } else if (node.op == "Transpose" && node.has("perm") && is_image(node.outputs[0]) &&
                 node.get<Shape>("perm") == channel_permutation(rank_of(node.outputs[0]), false)) {
        born_last_[node.outputs[0]] = node.inputs[0];
      }
    }
    return patch_.apply();
  }

 private:
  size_t rank_of(const std::string& value) const {
    const std::optional<Dims>& dims = types_.at(value).dims;
    if (!dims)
      bad_input("the rank of '{}' is unknown; declare the shapes of the model's inputs", value);
    return dims->size();
  }

  /// Whether the node quantizes or dequantizes with one scale for all of a sample's elements.
  bool rounds_in_any_order(const Node& node) const {
    if (node.op != "QuantizeLinear" && node.op != "DequantizeLinear" && node.op != kDynamicRoundOp)
      return false;
    const ValueType& second = types_.at(node.inputs[1]);
    if (!second.is_concrete() || !types_.at(node.inputs[0]).dims) return false;
    const size_t count = node.op == kDynamicRoundOp ? rank_of(node.inputs[0]) - 1 : 1;
    return element_count(second.shape()) == static_cast<int64_t>(count);
  }

  /// How many of a node's first inputs are images, if it can follow its inputs' order; else 0.
  size_t image_inputs(const Node& node) const {
    constexpr std::array kJoining{"Add", "Sub", "Mul",   "Div",   "Pow",
                                  "Min", "Max", "PRelu", "Concat"};
    constexpr std::array kSingle{"Cast", "Clip", "Identity", "Neg", "Split"};
    const auto is_moved = [&](const std::string& value) { return born_last_.contains(value); };
    if (std::find(kJoining.begin(), kJoining.end(), node.op) != kJoining.end()) {
      const auto image = std::find_if(node.inputs.begin(), node.inputs.end(), is_moved);
      const bool follows = image != node.inputs.end() && types_.at(node.outputs[0]).dims &&
                           rank_of(*image) == rank_of(node.outputs[0]);
      return follows ? node.inputs.size() : 0;
    }
    const bool is_single = rounds_in_any_order(node) || names_its_axes(node) ||
                           (node.op.starts_with("bitfold.") && node.has(kFollowsChannels)) ||
                           std::find(kSingle.begin(), kSingle.end(), node.op) != kSingle.end() ||
                           unary_of(node, nullptr, nullptr);
    return is_single && is_moved(node.inputs[0]) ? 1 : 0;
  }

  /// Sequences have three axes too, and are better left as they are.
  bool is_image(const std::string& value) const {
    return types_.at(value).dims.value_or(Dims()).size() >= 4;
  }

  /// The channels-last target of a Reshape that only lays the pixels of an image in one row, as the
  /// heads of detectors do.
  std::optional<Shape> pixel_reshape(const Node& node) const {
    const Dims from = types_.at(node.inputs[0]).dims.value_or(Dims());
    const Dims to = types_.at(node.outputs[0]).dims.value_or(Dims());
    if (from.size() < 4 || to.size() != 3 || from[0] != to[0] || from[1] != to[1] ||
        !to[1].is_number() || to[1] == 0 || node.get<int64_t>("allowzero", 0) != 0) {
      return {};
    }
    return Shape{0, -1, to[1].value()};
  }

  /// Whether the node works on any axes that move_axes() tells it.
  bool names_its_axes(const Node& node) const {
    if (node.op == "Resize") return true;
    if (node.op == "Reshape") return pixel_reshape(node).has_value();
    if (node.op == "Gather")
      return graph_.constant(node.inputs[1]) != nullptr && rank_of(node.inputs[1]) == 1;
    if (node.op == "Softmax")
      return is_image(node.outputs[0]) &&
             resolve_axis(node.get<int64_t>("axis", -1), rank_of(node.outputs[0])) == 1;
    if (node.op == "ReduceMean" || node.op == "ReduceMax") {
      const Tensor* axes = graph_.constant(node.input(1));
      return axes != nullptr && is_image(node.outputs[0]) && node.get<int64_t>("keepdims", 1) != 0;
    }
    if (node.op != "Slice" && node.op != "Pad") return false;
    return graph_.constant(node.input(3)) != nullptr ||
           (node.input(3).empty() && types_.at(node.inputs[1]).is_concrete());
  }

  void move_axes(Node& node) {
    if (node.outputs.empty()) return;
    const auto rank = static_cast<int64_t>(rank_of(node.outputs[0]));
    const auto moved = [&](Shape axes) {
      for (int64_t& axis : axes) axis = channel_permutation(rank, false)[resolve_axis(axis, rank)];
      return axes;
    };
    const auto move_input = [&](size_t index, int64_t count) {
      const Tensor* axes = graph_.constant(node.input(index));
      node.inputs.resize(std::max(node.inputs.size(), index + 1));
      node.inputs[index] = patch_.add_constant(
          "axes",
          Tensor::vector(moved(axes != nullptr ? axes->to_vector<int64_t>() : first_axes(count))));
    };
    if (node.op == "Concat" || node.op == "Split" || node.op == "Gather" || node.op == "Softmax") {
      node.attributes["axis"] =
          moved({node.get<int64_t>("axis", node.op == "Softmax" ? -1 : 0)})[0];
    } else if (node.op == "Reshape") {
      node.inputs[1] = patch_.add_constant("shape", Tensor::vector(*pixel_reshape(node)));
    } else if (node.op == "Resize") {
      node.attributes["axes"] = moved(node.get<Shape>("axes", first_axes(rank)));
    } else if (node.op == "Slice" || node.op == "Pad") {
      const bool by_starts = node.op == "Slice" && node.input(3).empty();
      move_input(3, by_starts ? element_count(types_.at(node.inputs[1]).shape()) : rank);
    } else if (node.op.starts_with("Reduce")) {
      move_input(1, 0);
    }
  }

  /// `value`, broadcast to `rank` axes and with its channels last.
  std::string channels_last(std::string value, size_t rank) {
    const size_t own_rank = rank_of(value);
    if (own_rank == 0) return value;
    if (own_rank == rank && born_last_.contains(value)) return born_last_.at(value);
    std::string& moved = transposed_[{value, rank}];
    if (!moved.empty()) return moved;
    if (const Node* rounding = links_.producer(value);
        rounding != nullptr && rounding->op != "QuantizeLinear" && own_rank == rank &&
        rounds_in_any_order(*rounding)) {
      // Transposing before it leaves the rounding next to the layer that takes it in.
      Node copy = *rounding;
      copy.inputs[0] = channels_last(copy.inputs[0], rank);
      copy.outputs = {moved = patch_.fresh_name(value)};
      patch_.add(std::move(copy));
      return moved;
    }
    if (own_rank < rank) {
      const Shape axes = first_axes(rank - own_rank);
      std::string wider = patch_.fresh_name(value);
      patch_.add(
          {"Unsqueeze", {value, patch_.add_constant("axes", Tensor::vector(axes))}, {wider}});
      value = std::move(wider);
    }
    moved = patch_.fresh_name(value);
    patch_.add({"Transpose", {value}, {moved}, {{"perm", channel_permutation(rank, true)}}});
    return moved;
  }

  /// Each output is also transposed back under its own name, which stays only if it is read.
  void move(const Node& node, Node moved, size_t images) {
    const size_t rank = rank_of(node.outputs.empty() ? node.inputs[0] : node.outputs[0]);
    for (size_t i = 0; i < images; ++i)
      moved.inputs[i] = channels_last(node.inputs[i], std::max(rank, rank_of(node.inputs[i])));
    for (std::string& output : moved.outputs) {
      if (output.empty()) continue;
      const std::string original = std::exchange(output, patch_.fresh_name(output));
      born_last_[original] = output;
      patch_.add({"Transpose", {output}, {original}, {{"perm", channel_permutation(rank, false)}}});
    }
    patch_.replace(node, std::move(moved));
  }

  const Graph& graph_;
  Links links_;
  NameMap<ValueType> types_;
  Patch patch_;
  /// The channels-last twins of values: those that a moved node makes, and those transposed for
  /// one.
  NameMap<std::string> born_last_;
  std::map<std::pair<std::string, size_t>, std::string> transposed_;
};

}  // namespace

Graph move_channels_last(const Graph& graph) {
  return ChannelMover(graph).run();
}

Graph merge_transposes(Graph graph) {
  struct Permuted {
    std::string source;
    Shape perm;
  };
  Patch patch(graph);
  NameMap<Permuted> permuted;
  for (const Node& node : graph.nodes) {
    if (node.op != "Transpose" || !node.has("perm")) continue;
    Permuted whole{node.inputs[0], node.get<Shape>("perm")};
    if (const auto before = permuted.find(whole.source); before != permuted.end()) {
      whole.source = before->second.source;
      for (int64_t& axis : whole.perm) axis = before->second.perm.at(axis);
    }
    if (std::is_sorted(whole.perm.begin(), whole.perm.end())) {
      patch.remove(node);
      patch.redirect(node.outputs[0], whole.source);
    } else {
      patch.replace(node,
                    {node.op, {whole.source}, node.outputs, {{"perm", whole.perm}}, node.name});
    }
    permuted.emplace(node.outputs[0], std::move(whole));
  }
  return patch.empty() ? std::move(graph) : patch.apply();
}

}  // namespace bitfold
