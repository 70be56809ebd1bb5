#include "quantize/cost_model.h"

#include "ops/inference.h"

namespace bitfold {

std::vector<double> layer_work(const Graph& graph, std::span<const Tensor> inputs) {
  // Finishing and storing an output, which is most of what a depthwise convolution does.
  constexpr int64_t kWorkOfOutput = 32;
  const NameMap<ValueType> types = infer_types(graph, inputs);
  std::vector<double> work;
  for (const Layer& layer : find_layers(graph)) {
    const ValueType& type = types.at(layer.output());
    const int64_t outputs = type.is_concrete() ? element_count(type.shape()) : layer.outputs;
    work.push_back(static_cast<double>(std::max<int64_t>(outputs, 1)) *
                   static_cast<double>(layer.depth() + kWorkOfOutput));
  }
  return work;
}

double relative_time(const std::optional<LayerRecipe>& recipe) {
  constexpr double kFloat = 4;
  constexpr double kFloatFromPackedWeights = 4.2;
  constexpr double kTwoPasses = 2.3;
  constexpr double kDynamic = 1.3;
  constexpr double kWideZeroPoints = 1.4;
  if (!recipe) return kFloat;
  const ActivationRecipe& activations = recipe->activations;
  if (activations.mode == ActivationMode::kFloat) return kFloatFromPackedWeights;
  const double weights = recipe->weights.affine && recipe->weights.bits == 8 ? kWideZeroPoints : 1;
  if (activations.mode == ActivationMode::kDynamic) return weights * kDynamic;
  return activations.on_bytes() ? weights : weights * kTwoPasses;
}

}  // namespace bitfold
