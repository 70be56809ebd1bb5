#include "train/centering.h"

#include "graph/links.h"
#include "ops/inference.h"
#include "ops/strided.h"
#include "runtime/session.h"
#include "train/gradient.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

std::vector<float> mean_outputs(const Tensor& weights, const Tensor& means,
                                const TrainingKernels& kernels, ThreadPool& pool) {
  const int64_t columns = weights.shape().back();
  return column_products(kernels, pool, weights.values<float>().data(),
                         means.values<float>().data(), weights.size() / columns, columns);
}

}  // namespace

// The mean patch is the gradient, with respect to the weights, of the mean of each output.
Centering::Centering(const TrainingForm& form, std::span<const Tensor> values, const Batch& batch,
                     const TrainingKernels& kernels, ThreadPool& pool) {
  std::vector<Tensor> inputs = batch.inputs;
  inputs.insert(inputs.end(), values.begin(), values.end());
  Graph graph = with_learned_inputs(form);
  for (size_t i = 0; i < inputs.size(); ++i) {
    graph.inputs[i].type = ValueType::of(inputs[i].dtype(), inputs[i].shape());
  }
  const Links links(graph);
  Backward builder(graph, {});
  const auto own_index = [&](const std::string& value) -> int64_t {
    const auto first = graph.inputs.begin() + std::ssize(batch.inputs);
    const auto port = std::ranges::find(first, graph.inputs.end(), value, &Port::name);
    return port != graph.inputs.end() && links.sole_consumer(value) != nullptr ? port - first : -1;
  };
  std::vector<Port> outputs;
  for (const Node& node : graph.nodes) {
    if (node.op != kLayerOp) continue;
    const int64_t weights = own_index(node.inputs[1]);
    const int64_t bias = own_index(node.input(2));
    if (weights < 0 || bias < 0) continue;
    const Shape shape = builder.shape(node.outputs[0]);
    const Tensor share = Tensor::scalar(static_cast<float>(shape.back()) / element_count(shape));
    const std::string dy =
        builder.add("Expand", {builder.constant(share), builder.constant(Tensor::vector(shape))});
    outputs.push_back({builder.add(kLayerWeightGradientOp, {node.inputs[0], dy},
                                   layer_gradient_attributes(builder, node))});
    layers_.push_back({static_cast<size_t>(weights),
                       static_cast<size_t>(bias),
                       values[weights],
                       values[bias],
                       {},
                       {},
                       values[bias].copy()});
  }
  Graph means = std::move(builder).finish();
  means.outputs = outputs;
  Session session(Model::of_lowered(remove_unused(std::move(means))), pool);
  const std::span<const Tensor> results = session.run(inputs);
  for (size_t i = 0; i < layers_.size(); ++i) {
    layers_[i].means = results[i].copy();
    layers_[i].first_shift = mean_outputs(layers_[i].weights, results[i], kernels, pool);
  }
}

std::vector<Tensor> Centering::inputs(std::vector<Tensor> values) const {
  for (const CenteredLayer& layer : layers_) values[layer.bias_index] = layer.bias;
  return values;
}

const float* Centering::gradient(size_t index, std::span<const Tensor> gradients,
                                 const Stride& stride) {
  const float* given = gradients[index].values<float>().data();
  const auto layer = std::ranges::find(layers_, index, &CenteredLayer::weights_index);
  if (layer == layers_.end()) return given;
  const int64_t columns = layer->bias.size();
  std::vector<float> terms(3 * columns);
  std::fill_n(terms.begin(), columns, 1.0F);
  std::ranges::transform(gradients[layer->bias_index].values<float>(), &terms[2 * columns],
                         std::negate());
  if (std::ssize(scratch_) < layer->means.size()) scratch_.resize(layer->means.size());
  const float* means = layer->means.values<float>().data();
  stride.pool.for_ranges(layer->means.size() / columns, ceil_div(kTaskElements, columns),
                         [&](int64_t begin, int64_t end) {
                           const int64_t at = begin * columns;
                           stride.kernels.column_affine(given + at, means + at, terms.data(),
                                                        end - begin, columns, &scratch_[at]);
                         });
  return scratch_.data();
}

void Centering::refresh(const TrainingKernels& kernels, ThreadPool& pool) {
  for (CenteredLayer& layer : layers_) {
    const std::vector<float> shift = mean_outputs(layer.weights, layer.means, kernels, pool);
    const std::span<float> bias = layer.bias.mutable_values<float>();
    for (size_t i = 0; i < bias.size(); ++i) {
      bias[i] = layer.offset.values<float>()[i] - (shift[i] - layer.first_shift[i]);
    }
  }
}

}  // namespace bitfold
