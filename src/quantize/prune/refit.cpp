#include "quantize/prune/refit.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "graph/links.h"
#include "quantize/layer_walk.h"
#include "quantize/placement.h"
#include "quantize/prune/damping.h"

namespace bitfold {
namespace {

/// Patches of a layer's input, and the outputs that they should give.
struct Examples {
  Matrix inputs;
  Matrix targets;
};

void gather_rows(const Patches& patches, const Matrix& rows, ThreadPool& pool) {
  pool.for_each(rows.rows(), [&](int64_t i, int) { patches.gather(i, 0, rows.row(i)); });
}

/// `exact` are the parameters that give the targets from the unpruned layer's inputs.
Examples collect_examples(LayerWalk& walk, const Layer& layer, const LayerParameters& exact,
                          int64_t depth, ThreadPool& pool) {
  constexpr int64_t kMostElements = int64_t{1} << 26;
  const int64_t outputs = exact.columns.columns();
  const int64_t wanted = std::min(std::clamp<int64_t>(12 * depth, 8192, 32768),
                                  ceil_div(kMostElements, depth + 3 * outputs));
  const std::vector<LayerWalk::PatchPair> batches = walk.patches(layer, wanted);
  int64_t count = 0;
  for (const LayerWalk::PatchPair& batch : batches) count += batch.exact.count();
  Examples examples{Matrix(count, depth), Matrix(count, outputs)};
  for (int64_t row = 0; row < count; ++row)
    std::ranges::copy(exact.bias, &examples.targets(row, 0));
  int64_t first = 0;
  for (const LayerWalk::PatchPair& batch : batches) {
    const int64_t end = first + batch.exact.count();
    const Matrix exact_inputs(end - first, layer.depth());
    gather_rows(batch.exact, exact_inputs, pool);
    gather_rows(batch.changed, examples.inputs.row_range(first, end), pool);
    add_product(examples.targets.row_range(first, end), 1, exact_inputs, exact.columns, pool);
    first = end;
  }
  return examples;
}

/// Damped least squares, by steps from the parameters that it is given. A deep layer is solved a
/// block of inputs at a time.
class LayerFit {
 public:
  /// Overwrites the inputs. Unless it `moves_bias`, the bias stays.
  LayerFit(const Examples& examples, LayerParameters& parameters, bool moves_bias, ThreadPool& pool)
      : examples_(examples),
        parameters_(parameters),
        pool_(pool),
        moves_bias_(moves_bias),
        outputs_(examples.targets.rows(), examples.targets.columns()),
        means_(examples.inputs.columns()) {
    const Matrix& inputs = examples.inputs;
    for (int64_t row = 0; row < inputs.rows(); ++row) {
      std::ranges::copy(parameters.bias, &outputs_(row, 0));
    }
    add_product(outputs_, 1, inputs, parameters.columns, pool);
    if (moves_bias) means_ = column_means(inputs);
    for (int64_t row = 0; row < inputs.rows(); ++row) {
      const std::span<float> values = inputs.row(row);
      for (size_t i = 0; i < values.size(); ++i) values[i] -= static_cast<float>(means_[i]);
    }
    factor_blocks();
  }

  /// Goes `length` times the way to the least squares. If `rectified`, an output whose target is
  /// below zero need only be so too.
  void step(bool rectified, float length) {
    int64_t first = 0;
    for (const Matrix& factor : factors_) {
      const Matrix inputs = examples_.inputs.column_range(first, first + factor.rows());
      const Matrix missing = shortfalls(rectified, length);
      if (moves_bias_) move_bias(column_means(missing));
      const Matrix products(missing.columns(), inputs.columns());
      add_product(products, 1, missing.transposed(), inputs, pool_);
      const Matrix moves = products.transposed().copy();
      solve_cholesky(factor, moves, pool_);
      add_product(outputs_, 1, inputs, moves, pool_);
      for (int64_t k = 0; k < moves.rows(); ++k) {
        for (int64_t i = 0; i < moves.columns(); ++i) {
          parameters_.columns(first + k, i) += moves(k, i);
          parameters_.bias[i] -= static_cast<float>(means_[first + k] * moves(k, i));
        }
      }
      first += factor.rows();
    }
  }

 private:
  void factor_blocks() {
    constexpr int64_t kWidest = 2560;
    constexpr int64_t kRowsAtOnce = 1024;
    const Matrix& inputs = examples_.inputs;
    const int64_t width = ceil_div(inputs.columns(), ceil_div(inputs.columns(), kWidest));
    for (int64_t first = 0; first < inputs.columns(); first += width) {
      const Matrix block = inputs.column_range(first, std::min(first + width, inputs.columns()));
      const Matrix gram(block.columns(), block.columns());
      for (int64_t row = 0; row < block.rows(); row += kRowsAtOnce) {
        add_gram(gram, block.row_range(row, std::min(row + kRowsAtOnce, block.rows())), pool_);
      }
      damp_covariance(gram, block.rows());
      factors_.push_back(factor_covariance(gram, pool_));
    }
  }

  Matrix shortfalls(bool rectified, float length) const {
    Matrix missing = examples_.targets.copy();
    std::ranges::transform(missing.values(), outputs_.values(), missing.values().begin(),
                           [&](float target, float output) {
                             if (rectified && target <= 0) target = std::min(output, 0.0F);
                             return length * (target - output);
                           });
    return missing;
  }

  void move_bias(const std::vector<double>& moves) {
    const auto move = [&](std::span<float> values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] += static_cast<float>(moves[i]);
    };
    move(parameters_.bias);
    for (int64_t row = 0; row < outputs_.rows(); ++row) move(outputs_.row(row));
  }

  const Examples& examples_;
  LayerParameters& parameters_;
  ThreadPool& pool_;
  bool moves_bias_;
  /// What the parameters give so far.
  Matrix outputs_;
  std::vector<double> means_;
  std::vector<Matrix> factors_;
};

/// The dense layers that have lost inputs, and those after them.
std::vector<Layer> disturbed_layers(const Graph& graph, const Graph& narrowed) {
  NameSet disturbed;
  std::vector<Layer> layers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const std::optional<Layer> layer = layer_of(graph, node);
    const std::optional<Layer> narrow = layer_of(narrowed, narrowed.nodes[i]);
    const auto is_disturbed = [&](const std::string& value) { return disturbed.contains(value); };
    if (std::ranges::none_of(node.inputs, is_disturbed) &&
        !(layer && narrow && narrow->depth() < layer->depth())) {
      continue;
    }
    disturbed.insert(node.outputs.begin(), node.outputs.end());
    if (layer && layer->groups == 1 && layer->has_visible_input() &&
        !shares_weights(graph, *layer)) {
      layers.push_back(*layer);
    }
  }
  return layers;
}

/// The layer's parameters for all its inputs, but only the outputs that stay.
LayerParameters kept_outputs(const Layer& layer, const ChannelTies& ties,
                             const KeptChannels& kept) {
  const std::vector<ChannelRun>& runs = ties.layouts.at(layer.output()).runs;
  const Tensor weights = cut_channels(*layer.weights, {layer.output_axis(), runs}, kept);
  const Tensor bias = layer.bias ? cut_channels(*layer.bias, {0, runs}, kept) : Tensor();
  Layer part = layer;
  part.weights = &weights;
  part.bias = layer.bias ? &bias : nullptr;
  part.outputs = weights.shape()[layer.output_axis()];
  return parameters_of(part);
}

bool is_rectified(const Graph& graph, const Links& links, const Layer& layer) {
  const Node* next = links.sole_consumer(layer.output());
  const std::optional<Range> limits = next ? clamp_limits(graph, *next) : std::nullopt;
  return limits && limits->low == 0 && !layer.has_irregular_bias();
}

}  // namespace

Graph refit_layers(const Graph& graph, Graph narrowed, const ChannelTies& ties,
                   const KeptChannels& kept, const Dataset& data, ThreadPool& pool,
                   const Progress& progress) {
  constexpr std::string_view kStage = "Repairing layers";
  constexpr int kRectifiedSteps = 3;
  // The rectified error curves less than the plain one, so any step under 2 lowers it.
  constexpr float kRectifiedLength = 1.8F;
  std::vector<Layer> layers = disturbed_layers(graph, narrowed);
  std::erase_if(layers, [&](const Layer& layer) { return !ties.layouts.contains(layer.output()); });
  const Links links(graph);
  LayerWalk walk(graph, narrowed, data, pool);
  int64_t done = 0;
  progress(kStage, done, std::ssize(layers));
  for (const Layer& layer : layers) {
    Node& node = narrowed.nodes[layer.node - graph.nodes.data()];
    const Layer narrow = layer_of(narrowed, node).value_or(layer);
    const Examples examples =
        collect_examples(walk, layer, kept_outputs(layer, ties, kept), narrow.depth(), pool);
    LayerParameters parameters = parameters_of(narrow);
    with_context(node.description(), [&] {
      LayerFit fit(examples, parameters, layer.takes_bias(), pool);
      fit.step(false, 1);
      if (!is_rectified(graph, links, layer)) return;
      for (int step = 0; step < kRectifiedSteps; ++step) fit.step(true, kRectifiedLength);
    });
    set_parameters(narrowed, node, narrow, parameters);
    walk.replace(layer, narrowed.constants.at(node.inputs[1]), Tensor::vector(parameters.bias));
    progress(kStage, ++done, std::ssize(layers));
  }
  return narrowed;
}

}  // namespace bitfold
