#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/inner_form.h"
#include "quantize/matrix.h"

namespace bitfold {

/// A Conv, Gemm or MatMul with constant float weights, seen as a matrix with a row for each output
/// channel. A row holds `taps` weights for each of the input channels of its group. It points into
/// a simplified graph. A Gather from a table is a layer too: an embedding, with a row for each
/// entry, whose input is indices and so has neither a histogram nor moments.
struct Layer {
  const Node* node = nullptr;
  const Tensor* weights = nullptr;
  /// Null unless it is a constant with one value for each output channel.
  const Tensor* bias = nullptr;
  int64_t outputs = 0;
  int64_t group_inputs = 0;
  int64_t taps = 1;
  int64_t groups = 1;

  bool is_embedding() const { return node->op == "Gather" || node->op == kTableOp; }
  /// The R of a recurrent layer, whose input is a state that never leaves the node.
  bool is_recurrent() const { return is_recurrence(*node); }
  /// Whether input() holds the floats that the weights multiply.
  bool has_visible_input() const { return !is_embedding() && !is_recurrent(); }
  /// Which of the node's inputs the weights are.
  size_t weights_input() const { return is_embedding() ? 0 : 1; }
  const std::string& input() const { return node->inputs[1 - weights_input()]; }
  /// A layer is known by this name.
  const std::string& output() const { return node->outputs[0]; }
  int64_t depth() const { return group_inputs * taps; }
  /// The first input channel that a row reads.
  int64_t first_input(int64_t row) const { return row / (outputs / groups) * group_inputs; }
  /// MatMul has its channels on the last axis, its weights transposed, and no bias.
  bool is_matmul() const { return node->op == "MatMul"; }
  /// Whether the node adds something that cannot be an int32 bias.
  bool has_irregular_bias() const { return bias == nullptr && !node->input(2).empty(); }
  bool takes_bias() const { return !is_matmul() && has_visible_input() && !has_irregular_bias(); }
  /// The axis of `weights` that runs through the rows.
  int64_t output_axis() const { return is_matmul() ? 1 : 0; }

  /// The weights, as [outputs, depth].
  Tensor matrix() const;
  /// A copy of the weights, as [depth, outputs].
  Matrix columns() const { return as_columns(*weights); }
  /// The same for other floats that are laid out as the weights are.
  Matrix as_columns(const Tensor& values) const;
  /// The reverse, for any type.
  Tensor from_columns(const Tensor& columns) const;
};

/// Absent for other nodes, and for weights that are empty or not finite, such as masks.
std::optional<Layer> layer_of(const Graph& graph, const Node& node);

/// Whether other nodes read the same constant.
bool shares_weights(const Graph& graph, const Layer& layer);

/// Whether it is the product of a recurrent layer's input with its W.
bool feeds_recurrence(const Graph& graph, const Layer& layer);

/// In graph order.
std::vector<Layer> find_layers(const Graph& graph);

/// Gives an input of one of the graph's nodes this constant. No other input changes.
void set_constant_input(Graph& graph, Node& node, size_t input, Tensor value);

/// A copy of what a layer computes with.
struct LayerParameters {
  /// As Layer::columns().
  Matrix columns;
  /// Zeros if the layer has none.
  std::vector<float> bias;
};

LayerParameters parameters_of(const Layer& layer);

/// `layer` is that of `node`, which is one of the graph's. It gets the bias only if it takes one.
/// Rejects parameters that are not finite.
void set_parameters(Graph& graph, Node& node, const Layer& layer,
                    const LayerParameters& parameters);

/// One row of a matrix.
template <class T>
std::span<const T> row_of(const Tensor& matrix, int64_t row) {
  return matrix.values<T>().subspan(row * matrix.shape()[1], matrix.shape()[1]);
}

}  // namespace bitfold
