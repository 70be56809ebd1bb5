#include "passes/lower/integer_weights.h"

#include <algorithm>
#include <cmath>

#include "numerics/accumulator.h"
#include "ops/fusion.h"
#include "passes/lower/codes.h"

namespace bitfold {
namespace {

/// A DequantizeLinear's scale or zero point for each of `count` entries of `axis`; empty if they
/// vary along another axis.
template <class T>
std::vector<T> along_axis(const Graph& graph, const Node& dequantize, size_t input, int64_t axis) {
  const Tensor& codes = *graph.constant(dequantize.inputs[0]);
  const Tensor* values = graph.constant(dequantize.input(input));
  if (values == nullptr || values->size() == 1) {
    return std::vector<T>(codes.shape()[axis], values == nullptr ? 0 : values->to_vector<T>()[0]);
  }
  const int64_t own_axis = (dequantize.get<int64_t>("axis", 1) + codes.rank()) % codes.rank();
  if (own_axis != axis || dequantize.get<int64_t>("block_size", 0) > 0) return {};
  return values->to_vector<T>();
}

/// The codes as int8 around zero, if they can be.
std::optional<Tensor> centred_codes(const Tensor& codes, const std::vector<int32_t>& zeros) {
  const DType dtype = codes.dtype();
  const int32_t centre = dtype == DType::kUint8 ? 128 : 0;
  if (bits_of(dtype) > 8 || std::count(zeros.begin(), zeros.end(), centre) != std::ssize(zeros))
    return {};
  Tensor centred = codes.cast(DType::kInt8);
  if (dtype == DType::kUint8) {
    for (int8_t& code : centred.mutable_values<int8_t>()) code = static_cast<int8_t>(code ^ 0x80);
  }
  return centred;
}

/// The bias in real units; empty if it is not a constant.
std::vector<double> real_bias(const Graph& graph, const Links& links, const std::string& name,
                              size_t outputs) {
  if (name.empty()) return std::vector<double>(outputs);
  const Tensor* stored = stored_constant(graph, links, name);
  if (stored == nullptr) return {};
  std::vector<double> bias = stored->to_vector<double>();
  if (const Node* dequantize = links.producer(name)) {
    const std::vector<double> scales = along_axis<double>(graph, *dequantize, 1, 0);
    const std::vector<double> zeros = along_axis<double>(graph, *dequantize, 2, 0);
    if (scales.empty() || zeros.empty()) return {};
    for (size_t i = 0; i < outputs; ++i) bias[i] = (bias[i] - zeros[i]) * scales[i];
  }
  return bias;
}

/// Whether an output's sum fits an int32 for every input.
bool sum_fits(const Tensor& codes, int64_t axis, int64_t output, double bias, QuantParams input) {
  const int64_t outputs = codes.shape()[axis];
  const int64_t depth = codes.size() / outputs;
  const double reach = std::max(input.zero_point, 255 - input.zero_point);
  const double room = (INT32_MAX - std::abs(bias)) / reach;
  if (static_cast<double>(depth) * 128 <= room) return true;
  const std::span<const int8_t> values = codes.values<int8_t>();
  int64_t magnitude = 0;
  for (int64_t k = 0; k < depth; ++k) {
    magnitude += std::abs(values[axis == 0 ? output * depth + k : k * outputs + output]);
  }
  return static_cast<double>(magnitude) <= room;
}

}  // namespace

std::optional<IntegerWeights> integer_weights(const Graph& graph, const Links& links,
                                              const Node& layer, QuantParams input) {
  const Node* dequantize = links.producer(layer.inputs[kLayerWeights], "DequantizeLinear");
  const Tensor* stored = stored_constant(graph, links, layer.inputs[kLayerWeights]);
  if (dequantize == nullptr || stored == nullptr) return {};
  const int64_t axis = layer.op == "bitfold.Linear" && layer.get<int64_t>("transB", 0) == 0 ? 1 : 0;
  const std::vector<float> scales = along_axis<float>(graph, *dequantize, 1, axis);
  if (scales.empty()) return {};
  const std::optional<Tensor> codes =
      centred_codes(*stored, along_axis<int32_t>(graph, *dequantize, 2, axis));
  const std::vector<double> bias = real_bias(graph, links, layer.input(kLayerBias), scales.size());
  if (!codes || bias.empty()) return {};

  std::vector<int32_t> bias_codes(scales.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    const double code = std::nearbyint(bias[i] / accumulator_scale(scales[i], input.scale));
    if (!std::isfinite(scales[i]) || !sum_fits(*codes, axis, i, code, input)) return {};
    bias_codes[i] = static_cast<int32_t>(code);
  }
  return IntegerWeights{*codes, Tensor::vector(scales), Tensor::vector(bias_codes)};
}

}  // namespace bitfold
