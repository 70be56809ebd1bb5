// A classifier reads one token of the last layer. All that treats each token by itself, back to
// the keys and values of the last attention, then needs to be done for that token alone.
#include <algorithm>
#include <array>

#include "graph/own_format.h"
#include "ops/arguments.h"
#include "ops/attention.h"
#include "ops/layer_norm.h"
#include "ops/unary.h"
#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

/// For each input that has the tokens, their axis.
using TokenAxes = std::map<size_t, int64_t>;

class TokenNarrower {
 public:
  /// `token` is 0 or -1, which also picks rightly from an operand that is broadcast.
  TokenNarrower(Rewrite& rewrite, int64_t token) : rewrite_(rewrite), token_(token) {}

  void narrow(const Node& gather, int64_t axis) {
    wanted_[gather.input(0)] = {axis};
    bool gains = false;
    for (const Node* node = &gather; node-- != rewrite_.graph.nodes.data();) {
      if (node->outputs.size() != 1) continue;
      const std::optional<int64_t> own = only_wanted_axis(node->outputs[0]);
      const std::optional<TokenAxes> inputs = own ? token_axes(*node, *own) : std::nullopt;
      if (!inputs) continue;
      narrowed_[node] = *inputs;
      gains |= node->op == "MatMul";
      for (const auto& [input, its_axis] : *inputs)
        wanted_[node->inputs[input]].push_back(its_axis);
    }
    if (!gains) return;
    rewrite_.replace(gather, "Gather", {one_token(gather.input(0), axis), gather.input(1)},
                     gather.attributes);
  }

 private:
  Dims dims(const std::string& value) const { return rewrite_.type(value).dims.value_or(Dims{}); }

  /// The axis of the tokens, if every reader of the value takes just the one.
  std::optional<int64_t> only_wanted_axis(const std::string& value) const {
    const auto found = wanted_.find(value);
    if (found == wanted_.end() || rewrite_.links.is_output(value)) return std::nullopt;
    const Shape& axes = found->second;
    if (std::ranges::count(axes, axes[0]) != std::ssize(rewrite_.links.consumers(value)) ||
        axes.size() != rewrite_.links.consumers(value).size() || dims(value)[axes[0]] == 1) {
      return std::nullopt;
    }
    return axes[0];
  }

  /// Adds the input, unless broadcasting gives it this axis of the result.
  void add_broadcast(const Node& node, size_t input, int64_t from_end, TokenAxes& axes) const {
    const int64_t axis = std::ssize(dims(node.input(input))) - from_end;
    if (axis >= 0 && dims(node.input(input))[axis] != 1) axes[input] = axis;
  }

  std::optional<TokenAxes> attention_axes(const Node& node, int64_t axis, int64_t rank) const {
    if (node.get<Shape>(kResultPerm, first_axes(rank))[axis] != rank - 2) return std::nullopt;
    const Shape perm =
        node.get<Shape>(kOperandPerms[0], first_axes(std::ssize(dims(node.input(0)))));
    TokenAxes axes{{0, perm[perm.size() - 2]}};
    add_broadcast(node, kAttentionBias, 2, axes);
    return axes;
  }

  /// Absent if the node mixes the tokens of this axis of its result, which is never the last.
  std::optional<TokenAxes> token_axes(const Node& node, int64_t axis) const {
    constexpr std::array kBinary{"Add", "Sub", "Mul", "Div"};
    const Dims result = dims(node.outputs[0]);
    const int64_t rank = std::ssize(result);
    if (node.op == kAttentionOp) return attention_axes(node, axis, rank);
    if (std::ranges::count(kBinary, node.op) > 0) {
      TokenAxes axes;
      for (const size_t input : {0, 1}) add_broadcast(node, input, rank - axis, axes);
      return axes;
    }
    const Dims first = dims(node.input(0));
    const bool by_token = node.op == "Reshape" ? keeps_tokens(first, result, axis)
                                               : works_by_token(node) && std::ssize(first) == rank;
    return by_token ? std::optional(TokenAxes{{0, axis}}) : std::nullopt;
  }

  static bool keeps_tokens(const Dims& from, const Dims& to, int64_t axis) {
    return std::ssize(from) > axis + 1 &&
           std::equal(to.begin(), to.begin() + axis + 1, from.begin()) &&
           std::all_of(to.begin() + axis + 1, to.end(), std::mem_fn(&Dim::is_number));
  }

  /// Whether the node takes each row of its first input by itself.
  bool works_by_token(const Node& node) const {
    if (node.op == "MatMul") return dims(node.input(1)).size() == 2;
    if (is_row_norm(node)) {
      const int64_t rank = std::ssize(dims(node.input(0)));
      return resolve_axis(node.get<int64_t>("axis", -1), rank) == rank - 1 &&
             dims(node.input(1)).size() <= 1 && dims(node.input(2)).size() <= 1;
    }
    return is_rounding(node) || unary_of(node, nullptr, nullptr).has_value();
  }

  bool is_rounding(const Node& node) const {
    const Tensor* second = rewrite_.graph.constant(node.input(1));
    return second != nullptr && second->size() == 1 &&
           (node.op == kDynamicRoundOp || node.op == "QuantizeLinear" ||
            node.op == "DequantizeLinear");
  }

  /// The name of `value` with only the token left on `axis`.
  std::string one_token(const std::string& value, int64_t axis) {
    std::string& name = names_[{value, axis}];
    if (!name.empty()) return name;
    const Node* node = rewrite_.links.producer(value);
    // A layer computes in integers only if it reads a rounding itself, so a shared one is repeated.
    if (node != nullptr && is_rounding(*node)) narrowed_.try_emplace(node, TokenAxes{{0, axis}});
    if (!narrowed_.contains(node) || (is_rounding(*node) && narrowed_.at(node).at(0) != axis)) {
      const std::string index = rewrite_.patch.add_constant("token", Tensor::vector(Shape{token_}));
      return name = rewrite_.add("Gather", value, {value, index}, {{"axis", axis}});
    }
    Node copy = *node;
    for (const auto& [input, its_axis] : narrowed_.at(node)) {
      copy.inputs[input] = one_token(node->inputs[input], its_axis);
    }
    if (node->op == "Reshape") {
      const Dims result = dims(value);
      Shape shape(axis + 1, 0);
      for (size_t i = axis + 1; i < result.size(); ++i) shape.push_back(result[i].value());
      copy.inputs[1] = rewrite_.patch.add_constant("shape", Tensor::vector(shape));
      copy.attributes.clear();
    }
    copy.name = node->label();
    copy.outputs = {name = rewrite_.patch.fresh_name(value)};
    rewrite_.patch.add(std::move(copy));
    return name;
  }

  Rewrite& rewrite_;
  int64_t token_;
  /// For each value, the axis from which each reader that is narrowed takes the token.
  NameMap<Shape> wanted_;
  std::map<const Node*, TokenAxes> narrowed_;
  std::map<std::pair<std::string, int64_t>, std::string> names_;
};

}  // namespace

void narrow_to_token(Rewrite& rewrite, const Node& node) {
  // one_token() recurses through the nodes, so their number is kept within reason.
  constexpr size_t kMostNodes = 20000;
  if (node.op != "Gather" || rewrite.graph.nodes.size() > kMostNodes) return;
  const Tensor* index = rewrite.graph.constant(node.input(1));
  const int64_t rank = known_rank(rewrite, node.input(0));
  if (index == nullptr || index->size() != 1 || rank < 3) return;
  const int64_t token = index->to_vector<int64_t>()[0];
  const int64_t axis = resolve_axis(node.get<int64_t>("axis", 0), rank);
  if ((token == 0 || token == -1) && axis < rank - 1)
    TokenNarrower(rewrite, token).narrow(node, axis);
}

}  // namespace bitfold
