#include "passes/lower/integer_weights.h"

#include <algorithm>
#include <cmath>

#include "numerics/accumulator.h"
#include "ops/layer_weights.h"
#include "passes/lower/codes.h"
#include "passes/weight_nodes.h"

namespace bitfold {
namespace {

/// The bias in real units; empty if it is not a constant.
std::vector<double> real_bias(const Graph& graph, const Links& links, const std::string& name,
                              size_t outputs) {
  if (name.empty()) return std::vector<double>(outputs);
  const Tensor* stored = stored_constant(graph, links, name);
  if (stored == nullptr) return {};
  std::vector<double> bias = stored->to_vector<double>();
  if (const Node* dequantize = links.producer(name, "DequantizeLinear")) {
    const std::vector<double> scales = graph.constant(dequantize->inputs[1])->to_vector<double>();
    const Tensor* given = graph.constant(dequantize->input(2));
    const std::vector<double> zeros =
        given != nullptr ? given->to_vector<double>() : std::vector{0.0};
    if (scales.size() != 1 && scales.size() != outputs) return {};
    for (size_t i = 0; i < outputs; ++i)
      bias[i] = (bias[i] - zeros[i % zeros.size()]) * scales[i % scales.size()];
  }
  return bias;
}

/// Whether each output's sum fits an int32, for inputs up to `reach` from their zero point.
bool sums_fit(const EncodedWeights& weights, std::vector<double> bias_codes, double reach) {
  const int64_t outputs = weights.outputs();
  const int64_t depth = element_count(weights.shape) / outputs;
  const auto all_fit_with = [&](double products) {
    return std::ranges::all_of(bias_codes,
                               [&](double code) { return std::abs(code) + products <= INT32_MAX; });
  };
  if (all_fit_with(static_cast<double>(depth) * reach * (weights.zeros ? 255 : 128))) return true;
  for (double& code : bias_codes) code = std::abs(code);
  const WeightDecoder decoder(weights, false);
  std::vector<float> codes(decoder.row_size());
  for (int64_t row = 0; row < weights.shape[0]; ++row) {
    decoder.decode_row(row, codes.data());
    for (size_t i = 0; i < codes.size(); ++i)
      bias_codes[weights.axis == 0 ? row : i] += std::abs(codes[i]) * reach;
  }
  return all_fit_with(0);
}

bool fits_kernels(const Node& layer, const EncodedWeights& weights) {
  // The sum of a window's bytes passes through a float.
  constexpr int64_t kMostSummed = (int64_t{1} << 24) / 255;
  const IntegerFit fit = integer_fit(weights);
  return fit == IntegerFit::kDirect ||
         (fit == IntegerFit::kZerosApart && layer.get<int64_t>("group", 1) == 1 &&
          element_count(weights.shape) / weights.outputs() <= kMostSummed);
}

}  // namespace

bool is_layer(const Node& node) {
  return node.op == "bitfold.Conv" || node.op == "bitfold.Linear";
}

std::optional<EncodedWeights> weights_of_layer(const Graph& graph, const Links& links,
                                               const Node& layer) {
  const bool outputs_last = layer.op == "bitfold.Linear" && layer.get<int64_t>("transB", 0) == 0;
  return read_weights(graph, links, layer.inputs[kLayerWeights], outputs_last ? 1 : 0);
}

std::optional<Tensor> integer_layer_bias(const Graph& graph, const Links& links, const Node& layer,
                                         const EncodedWeights& weights,
                                         std::optional<QuantParams> input) {
  if (!fits_kernels(layer, weights)) return {};
  const std::vector<double> bias =
      real_bias(graph, links, layer.input(kLayerBias), weights.outputs());
  if (bias.empty()) return {};
  std::vector<double> codes(bias.size());
  if (!input) {
    if (!sums_fit(weights, codes, 255)) return {};
    return Tensor::vector(bias).cast(DType::kFloat32);
  }
  const std::vector<float> scales = channel_scales(weights);
  for (size_t i = 0; i < codes.size(); ++i) {
    if (!std::isfinite(scales[i])) return {};
    if (bias[i] != 0)
      codes[i] = std::nearbyint(bias[i] / accumulator_scale(scales[i], input->scale));
  }
  if (!sums_fit(weights, codes, std::max(input->zero_point, 255 - input->zero_point))) return {};
  return Tensor::vector(codes).cast(DType::kInt32);
}

}  // namespace bitfold
