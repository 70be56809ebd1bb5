#include "quantize/cost_model.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "ops/inference.h"

namespace bitfold {
namespace {

// For each multiply-accumulate. A depthwise layer uses each input only a few times.
constexpr double kFloatMac = 4;
constexpr double kDepthwiseFactor = 2;
// For each element.
constexpr double kStoreOutput = 24;
constexpr double kRoundInput = 32;
// For each byte of weights that is read from beyond the L2 cache.
constexpr double kFetch = 11;

// Factors of a whole layer.
constexpr double kFromPackedWeights = 1.05;
constexpr double kWideZeroPoints = 1.4;

}  // namespace

std::vector<LayerWork> layer_work(const Graph& graph, std::span<const Tensor> inputs) {
  const NameMap<ValueType> types = infer_types(graph, inputs);
  const auto elements = [&](const std::string& value, int64_t least) {
    const ValueType& type = types.at(value);
    return static_cast<double>(type.is_concrete() ? element_count(type.shape()) : least);
  };
  std::vector<LayerWork> work;
  for (const Layer& layer : find_layers(graph)) {
    const double outputs =
        elements(layer.is_recurrent() ? layer.input() : layer.output(), layer.outputs);
    work.push_back({elements(layer.input(), layer.group_inputs), outputs,
                    layer.is_embedding() ? 0 : outputs * static_cast<double>(layer.depth()),
                    layer.groups > 1 && layer.group_inputs == 1});
  }
  return work;
}

double layer_time(const LayerWork& work, const std::optional<LayerRecipe>& recipe) {
  const auto pass = [&](double mac) {
    return work.macs * mac * (work.depthwise ? kDepthwiseFactor : 1) + work.outputs * kStoreOutput;
  };
  if (!recipe) return pass(kFloatMac);
  const ActivationRecipe& activations = recipe->activations;
  if (activations.mode == ActivationMode::kFloat) return kFromPackedWeights * pass(kFloatMac);
  const double once =
      pass(recipe->weights.affine && recipe->weights.bits == 8 ? kWideZeroPoints : 1);
  if (activations.on_bytes()) return once;
  const double passes = activations.mode == ActivationMode::kDynamic ? 1 : 2;
  return passes * (once + work.inputs * kRoundInput);
}

double waiting_time(const Layer& layer, const LayerWork& work, int bits) {
  const double bytes =
      layer.is_embedding() ? 0 : static_cast<double>(layer.weights->size()) * bits / 8;
  return std::max(kFetch * bytes - work.macs, 0.0);
}

double paired_time(const Layer& layer, const LayerWork& work, const LayerRecipe& recipe) {
  constexpr double kPairedMac = 0.75;
  LayerWork paired = work;
  paired.macs *= kPairedMac;
  return layer_time(paired, recipe) + waiting_time(layer, paired, 8);
}

double convolution_time(const Layer& layer, const Shape& output, int side) {
  // For each tap of each channel of a tile.
  constexpr double kTransform = 30;
  const auto [images, height, width] = std::array{output[0], output[2], output[3]};
  const auto inputs = static_cast<double>(layer.group_inputs);
  const auto outputs = static_cast<double>(round_up(layer.outputs, 16));
  if (side == 0) {
    // Taps on padding are left out.
    const auto taps = static_cast<double>(images * (3 * height - 2) * (3 * width - 2));
    return inputs * outputs * std::max(taps, 9 * kFetch) +
           static_cast<double>(element_count(output)) * kStoreOutput;
  }
  const auto tiles = static_cast<double>(images * ceil_div(height, side) * ceil_div(width, side));
  const auto channels =
      static_cast<double>(round_up(layer.group_inputs, 64) + round_up(layer.outputs, 64));
  return (side + 2) * (side + 2) *
         (inputs * outputs * std::max(tiles + 1, kFetch) + tiles * channels * kTransform);
}

double crossing_time(const LayerWork& work) {
  constexpr double kExtraStep = 1e5;
  return kExtraStep + (work.inputs + work.outputs) * kRoundInput / 2;
}

bool recurrence_gains_by_integers(const Layer& recurrence) {
  constexpr double kWaitForRounding = 2e4;
  return static_cast<double>(recurrence.weights->size()) * (kFloatMac - 1) > kWaitForRounding;
}

}  // namespace bitfold
