// The steps of simplify(), each in a file of its own. Rules must not trust a node's attributes or
// the shapes of its constants: inference checks nothing where a rank is unknown.
#pragma once

#include "graph/allowance.h"
#include "passes/rewrite.h"

namespace bitfold {

/// Brings the graph to kOpset. Rejects opsets whose meaning Bitfold does not know.
Graph upgrade_opset(Graph graph);

/// Makes a model of float16, bfloat16 or float64 compute in float32, with Casts at its ports.
Graph compute_in_float32(Graph graph);

struct TypedGraph {
  Graph graph;
  /// Of the values that are not constants. Each unknown size has been given a symbol of its own.
  NameMap<ValueType> types;
};

/// Infers the types, and turns into constants the nodes whose results are then known.
TypedGraph fold_constants(Graph graph, Allowance allowance);
/// With the allowance of a model that stores the graph's constants.
TypedGraph fold_constants(Graph graph);

/// Replaces an If whose condition is a constant by its branch.
void take_known_branch(Rewrite& rewrite, const Node& node);
/// Branches may give values of different ranks. A Reshape that changes nothing tells later passes
/// the rank that a convolution or a pool implies.
void pin_image_rank(Rewrite& rewrite, const Node& node);
/// An LSTM, GRU or RNN into a MatMul and a recurrence of graph/inner_form.h for each direction.
void split_recurrence(Rewrite& rewrite, const Node& node);
/// Folds constants and applies the first rule that has any effect, until none has.
Graph apply_rules(Graph graph, std::span<const Rule> rules);

/// Turns another tool's DynamicQuantizeLinear, integer product and rescaling into a dynamic layer.
void recognize_dynamic_layer(Rewrite& rewrite, const Node& node);
/// Spells out an operator that has no kernel; see decompose/formula.h.
void decompose_rare_operator(Rewrite& rewrite, const Node& node);
/// Identity, Dropout, and other nodes that provably hand on their input.
void remove_no_op(Rewrite& rewrite, const Node& node);
/// Into arithmetic on its parameters, which folds if they are constants, then a Mul and an Add.
void decompose_batch_norm(Rewrite& rewrite, const Node& node);
void fuse_hard_swish(Rewrite& rewrite, const Node& node);
/// A one-hot vector times a constant matrix is a Gather of its rows.
void recognize_one_hot_product(Rewrite& rewrite, const Node& node);
/// Applies to a constant table the elementwise function that follows a Gather from it.
void fold_into_table(Rewrite& rewrite, const Node& node);
/// Also turns a MatMul of matrices into a Gemm.
void normalize_gemm(Rewrite& rewrite, const Node& node);
/// Folds the Mul and Add nodes after a Conv or Gemm into its weights and bias.
void fold_channel_affine(Rewrite& rewrite, const Node& node);
/// Into a Conv that computes each phase of the output as channels of its own.
void split_conv_transpose(Rewrite& rewrite, const Node& node);
/// Upsample, and the Resize of opset 10. It is a step of upgrade_opset().
void upgrade_resize(Rewrite& rewrite, const Node& node);
/// Also into an AveragePool.
void fold_pad_into_conv(Rewrite& rewrite, const Node& node);
/// Strided Slices that a Concat stacks as channels, into the Conv after them.
void fold_space_to_depth(Rewrite& rewrite, const Node& node);
/// Into a Gather along the channels.
void recognize_channel_shuffle(Rewrite& rewrite, const Node& node);
void recognize_global_pool(Rewrite& rewrite, const Node& node);
/// Into a Flatten, or a Reshape to a constant shape.
void normalize_reshape(Rewrite& rewrite, const Node& node);

}  // namespace bitfold
