#include "quantize/bias_correction.h"

#include <numeric>

namespace bitfold {
namespace {

/// For each tap, the share of the output's places at which it reads the input rather than padding.
/// The node itself finds that, from an image of ones and a filter for each tap.
std::vector<double> tap_coverage(const Layer& layer, const Shape& spatial_shape, ThreadPool& pool) {
  constexpr int64_t kMaxTaps = 256;  // Past this the probe is large; count every tap in full.
  std::vector<double> coverage(layer.taps, 1);
  if (layer.node->op != "Conv" || layer.taps > kMaxTaps || spatial_shape.empty()) return coverage;

  Shape image_shape = {1, 1};
  image_shape.insert(image_shape.end(), spatial_shape.begin(), spatial_shape.end());
  const Tensor image = Tensor::of(image_shape, std::vector<float>(element_count(image_shape), 1));
  Shape filter_shape = layer.weights->shape();
  filter_shape[0] = layer.taps;
  filter_shape[1] = 1;
  Tensor filters = Tensor::zeros(DType::kFloat32, filter_shape);
  for (int64_t tap = 0; tap < layer.taps; ++tap) {
    filters.mutable_values<float>()[tap * layer.taps + tap] = 1;
  }
  Graph probe{.inputs = {{"x", ValueType::of(DType::kFloat32, image_shape)}},
              .outputs = {{"y", {DType::kFloat32}}},
              .nodes = {{"Conv", {"x", "w"}, {"y"}, layer.node->attributes}},
              .constants = {{"w", filters}}};
  probe.nodes[0].attributes.erase("group");

  Session session(Model(std::move(probe)), pool);
  const Tensor& result = session.run({&image, 1})[0];
  const int64_t places = result.size() / layer.taps;
  for (int64_t tap = 0; tap < layer.taps && places > 0; ++tap) {
    const auto hits = result.values<float>().subspan(tap * places, places);
    coverage[tap] = std::accumulate(hits.begin(), hits.end(), 0.0) / static_cast<double>(places);
  }
  return coverage;
}

}  // namespace

std::vector<double> bias_correction(const Layer& layer, const QuantizedWeights& weights,
                                    const ChannelStatistics& input, ThreadPool& pool) {
  std::vector<double> correction(layer.outputs);
  if (input.channels() != layer.group_inputs * layer.groups) return correction;
  std::vector<double> means;
  const std::vector<double> coverage = tap_coverage(layer, input.spatial_shape(), pool);
  for (int64_t channel = 0; channel < input.channels(); ++channel) {
    for (const double share : coverage) means.push_back(share * input.mean(channel));
  }
  const Tensor matrix = layer.matrix();
  pool.for_each(layer.outputs, [&](int64_t row, int) {
    const std::span<const float> exact = row_of<float>(matrix, row);
    const std::span<const int8_t> codes = row_of<int8_t>(weights.codes, row);
    const double* mean = &means[layer.first_input(row) * layer.taps];
    double shift = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      shift += mean[i] * (exact[i] - dequantize_value(codes[i], {weights.scales[row], 0}));
    }
    correction[row] = shift;
  });
  return correction;
}

}  // namespace bitfold
