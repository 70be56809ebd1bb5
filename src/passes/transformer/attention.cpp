// Finds `softmax(scale q k' + bias) v`, however the scale and the masks are spread over it.
#include "ops/attention.h"

#include <algorithm>

#include "graph/own_format.h"
#include "ops/arguments.h"
#include "passes/rules.h"
#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"
#include "passes/weight_nodes.h"

namespace bitfold {
namespace {

/// An Add or a Where on the scores, which are its input `scores`.
struct ScoreMask {
  const Node* node;
  size_t scores;
  /// What the scores are multiplied by afterwards.
  float factor;
};

struct AttentionParts {
  /// The two MatMuls.
  const Node* scores = nullptr;
  const Node* average = nullptr;
  float scale = 1;
  std::vector<ScoreMask> masks;
};

class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Rewrite& rewrite) : rewrite_(rewrite) {}

  std::optional<AttentionParts> match(const Node& softmax) const {
    if (softmax.op != "Softmax") return std::nullopt;
    const int64_t rank = known_rank(rewrite_, softmax.input(0));
    if (rank < 2 || resolve_axis(softmax.get<int64_t>("axis", -1), rank) != rank - 1) {
      return std::nullopt;
    }
    const std::string& weights = past_nan_guard(softmax.outputs[0]);
    const std::vector<const Node*> readers = element_readers(rewrite_, weights);
    if (readers.size() != 1 || !is_product(*readers[0]) || readers[0]->input(0) != weights) {
      return std::nullopt;
    }
    return scores(softmax.input(0), {.average = readers[0]}, 0);
  }

 private:
  /// Whether it multiplies matrices, and is no layer.
  bool is_product(const Node& node) const {
    const auto is_weights = [&](int64_t axis) {
      return read_weights(rewrite_.graph, rewrite_.links, node.input(1), axis).has_value();
    };
    return node.op == "MatMul" && known_rank(rewrite_, node.input(0)) > 1 &&
           known_rank(rewrite_, node.input(1)) > 1 && !is_weights(0) && !is_weights(1);
  }

  /// `Where(IsNaN(p), 0, p)` gives zeros for a query that is wholly masked, as the kernel does.
  const std::string& past_nan_guard(const std::string& weights) const {
    const std::vector<const Node*> readers = element_readers(rewrite_, weights);
    if (readers.size() != 2 || readers[0]->op != "IsNaN") return weights;
    const Node& guard = *readers[1];
    const bool guards = rewrite_.links.sole_consumer(readers[0]->outputs[0], "Where") == &guard &&
                        guard.input(2) == weights && is_filled_with_zeros(guard.input(1));
    return guards ? guard.outputs[0] : weights;
  }

  bool is_filled_with_zeros(const std::string& value) const {
    const Node* expand = rewrite_.links.producer(value, "Expand");
    return scalar_value(rewrite_, expand != nullptr ? expand->input(0) : value) == 0;
  }

  /// Whether `mask` might give the scores more rows or heads than they have.
  bool may_widen(const std::string& mask, const std::string& scores) const {
    const std::optional<Dims> dims = rewrite_.type(mask).dims;
    const Dims own = rewrite_.type(scores).dims.value_or(Dims{});
    return !dims || dims->size() > own.size() ||
           !std::equal(dims->rbegin(), dims->rend(), own.rbegin(),
                       [](const Dim& theirs, const Dim& ours) { return ours != 1 || theirs == 1; });
  }

  bool masks_input(const Node& node, size_t scores) const {
    // Adding so low a number to a score gives that number, as replacing the score does.
    constexpr float kHighestFill = -1e9F;
    if (node.op == "Add")
      return scores < 2 && !may_widen(node.input(1 - scores), node.input(scores));
    return node.op == "Where" && scores > 0 && !may_widen(node.input(0), node.input(scores)) &&
           !may_widen(node.input(3 - scores), node.input(scores)) &&
           scalar_value(rewrite_, node.input(3 - scores)).value_or(0) <= kHighestFill;
  }

  std::optional<AttentionParts> scores(const std::string& value, AttentionParts parts,
                                       int depth) const {
    constexpr int kMostSteps = 6;
    const Node* node = rewrite_.links.producer(value);
    if (node == nullptr || depth > kMostSteps || element_readers(rewrite_, value).size() != 1) {
      return std::nullopt;
    }
    if (is_product(*node)) {
      parts.scores = node;
      return parts;
    }
    if (const std::optional<WithScalar> scaled = scaled_source(rewrite_, value)) {
      parts.scale *= scaled->scalar;
      return scores(scaled->value, parts, depth + 1);
    }
    for (size_t input = 0; input < 3 && parts.scale > 0; ++input) {
      if (!masks_input(*node, input)) continue;
      parts.masks.push_back({node, input, parts.scale});
      if (auto found = scores(node->input(input), parts, depth + 1)) return found;
      parts.masks.pop_back();
    }
    return std::nullopt;
  }

  const Rewrite& rewrite_;
};

/// A condition before it was expanded to the scores' own shape, which only they could tell.
const std::string& unexpanded_condition(const Rewrite& rewrite, const Node& where, size_t scores) {
  const Node* expand = rewrite.links.producer(where.input(0), "Expand");
  const Node* shape =
      expand != nullptr ? rewrite.links.producer(expand->input(1), "Shape") : nullptr;
  return shape != nullptr && shape->input(0) == where.input(scores) ? expand->input(0)
                                                                    : where.input(0);
}

/// Adds the nodes that sum the masks. Empty if there are none.
std::string add_attention_bias(Rewrite& rewrite, const AttentionParts& parts) {
  const auto scalar = [&](float value) {
    return rewrite.patch.add_constant("mask", Tensor::scalar(value));
  };
  std::string bias;
  for (const ScoreMask& mask : parts.masks) {
    std::string term;
    if (mask.node->op == "Add") {
      term = mask.node->input(1 - mask.scores);
    } else {
      std::vector<std::string> inputs = mask.node->inputs;
      inputs[0] = unexpanded_condition(rewrite, *mask.node, mask.scores);
      inputs[mask.scores] = scalar(0);
      term = rewrite.add("Where", "mask", inputs);
    }
    if (mask.factor != 1) term = rewrite.add("Mul", "mask", {term, scalar(mask.factor)});
    bias = bias.empty() ? term : rewrite.add("Add", "mask", {bias, term});
  }
  return bias;
}

void replace_with_attention(Rewrite& rewrite, const Node& node, std::vector<std::string> inputs,
                            float scale, bool integer) {
  const Shape perm = matrix_transposition(known_rank(rewrite, inputs[1]));
  inputs[1] = rewrite.add("Transpose", inputs[1], {inputs[1]}, {{"perm", perm}});
  if (scalar_value(rewrite, inputs[kAttentionBias]) == 0) inputs[kAttentionBias].clear();
  rewrite.replace(node, std::string(kAttentionOp), std::move(inputs),
                  {{"scale", scale}, {"integer", int64_t{integer}}});
}

/// The `perm` of two Transposes in a row.
Shape composed_perm(const Shape& first, Shape second) {
  for (int64_t& axis : second) axis = first[axis];
  return second;
}

bool keeps_last_axis(const Shape& perm) {
  return perm.back() + 1 == std::ssize(perm);
}

/// PyTorch's newer exporter transposes the keys as a stack with one axis, between two Reshapes.
/// Gives what such a `value` is the matrix transposition of, or an empty name.
std::string transposed_as_flat_stack(const Rewrite& rewrite, const std::string& value) {
  const Node* outer = rewrite.links.producer(value, "Reshape");
  const Node* transpose = outer ? rewrite.links.producer(outer->input(0), "Transpose") : nullptr;
  const Node* inner = transpose ? rewrite.links.producer(transpose->input(0), "Reshape") : nullptr;
  if (inner == nullptr || transpose->get<Shape>("perm", {}) != Shape{0, 2, 1}) return "";
  Dims source = rewrite.type(inner->input(0)).dims.value_or(Dims{});
  const Dims flat = rewrite.type(transpose->input(0)).dims.value_or(Dims{});
  if (source.size() < 3 || flat.size() != 3 ||
      !std::equal(flat.begin() + 1, flat.end(), source.end() - 2)) {
    return "";
  }
  std::swap(source.back(), source[source.size() - 2]);
  return source == rewrite.type(value).dims ? inner->input(0) : "";
}

/// Reads an operand from as far up its Transposes and factors as the kernel can.
void absorb_operand(const Rewrite& rewrite, Node& attention, size_t input) {
  std::string value = attention.inputs[input];
  const int64_t rank = known_rank(rewrite, value);
  if (rank < 2) return;
  Shape perm = attention.get<Shape>(kOperandPerms[input], first_axes(rank));
  auto scale = attention.get<float>("scale");
  while (const Node* node = rewrite.links.producer(value)) {
    if (const auto scaled = scaled_source(rewrite, value); scaled && input < 2) {
      scale *= scaled->scalar;
      value = scaled->value;
    } else if (node->op == "Transpose") {
      perm = composed_perm(perm_of(*node, rank), perm);
      value = node->input(0);
    } else if (value = transposed_as_flat_stack(rewrite, value); !value.empty()) {
      perm = composed_perm(matrix_transposition(rank), perm);
    } else {
      return;
    }
    if (!keeps_last_axis(perm)) continue;
    attention.inputs[input] = value;
    attention.attributes[std::string(kOperandPerms[input])] = perm;
    attention.attributes["scale"] = scale;
  }
}

/// Whether a value is only moved or scaled before it is rounded dynamically.
bool is_rounded_next(const Rewrite& rewrite, std::string value) {
  for (;;) {
    const std::vector<const Node*> readers = element_readers(rewrite, value);
    if (readers.size() != 1) return false;
    const std::string& op = readers[0]->op;
    if (op != "Transpose" && op != "Reshape" && op != "Mul") return op == kDynamicRoundOp;
    value = readers[0]->outputs[0];
  }
}

void round_one_attention(Rewrite& rewrite, const Node& node) {
  const std::optional<AttentionParts> parts = AttentionMatcher(rewrite).match(node);
  if (!parts || !is_rounded_next(rewrite, parts->average->outputs[0])) return;
  std::string bias = add_attention_bias(rewrite, *parts);
  if (bias.empty()) bias = rewrite.patch.add_constant("mask", Tensor::scalar(0.0F));
  rewrite.replace(*parts->average, std::string(kInt8AttentionOp),
                  {parts->scores->input(0), parts->scores->input(1), parts->average->input(1), bias,
                   rewrite.patch.add_constant("scale", Tensor::scalar(parts->scale))});
}

}  // namespace

void fuse_attention(Rewrite& rewrite, const Node& node) {
  if (node.op == kInt8AttentionOp) {
    const std::optional<float> scale = scalar_value(rewrite, node.input(4));
    if (!scale || known_rank(rewrite, node.outputs[0]) < 2) {
      bad_input("its scale and the ranks of its inputs must be known");
    }
    replace_with_attention(rewrite, node, {node.inputs.begin(), node.inputs.begin() + 4}, *scale,
                           true);
  } else if (const std::optional<AttentionParts> parts = AttentionMatcher(rewrite).match(node)) {
    replace_with_attention(rewrite, *parts->average,
                           {parts->scores->input(0), parts->scores->input(1),
                            parts->average->input(1), add_attention_bias(rewrite, *parts)},
                           parts->scale, false);
  }
}

void absorb_into_attention(Rewrite& rewrite, const Node& node) {
  if (node.op != kAttentionOp) return;
  Node attention = node;
  for (size_t input = 0; input < kOperandPerms.size(); ++input) {
    absorb_operand(rewrite, attention, input);
  }
  const Node* next = rewrite.links.sole_consumer(node.outputs[0], "Transpose");
  const int64_t rank = known_rank(rewrite, node.outputs[0]);
  if (attention.inputs == node.inputs && next != nullptr && rank > 1 &&
      keeps_last_axis(perm_of(*next, rank))) {
    attention.attributes[std::string(kResultPerm)] =
        composed_perm(node.get<Shape>(kResultPerm, first_axes(rank)), perm_of(*next, rank));
    attention.outputs = {rewrite.patch.fresh_name(node.outputs[0])};
    rewrite.replace(*next, "Identity", attention.outputs);
    rewrite.patch.add(std::move(attention));
  } else if (attention.inputs != node.inputs) {
    rewrite.patch.replace(node, std::move(attention));
  }
}

bool has_attention(const Graph& graph) {
  if (std::ranges::count(graph.nodes, "Softmax", &Node::op) == 0) return false;
  const TypedGraph typed = fold_constants(graph);
  const Rewrite rewrite(typed.graph, typed.types);
  return std::ranges::any_of(typed.graph.nodes, [&](const Node& node) {
    return AttentionMatcher(rewrite).match(node).has_value();
  });
}

Graph round_attention(Graph graph) {
  if (std::ranges::count(graph.nodes, "Softmax", &Node::op) == 0) return graph;
  const TypedGraph typed = fold_constants(graph);
  Rewrite rewrite(graph, typed.types);
  return rewrite.apply_to_all(round_one_attention) ? rewrite.patch.apply() : std::move(graph);
}

}  // namespace bitfold
