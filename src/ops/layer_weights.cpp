#include "ops/layer_weights.h"

#include <algorithm>

namespace bitfold {

void attach_weights(const EncodedWeights& weights, Node& layer, Patch& patch) {
  layer.inputs.resize(kLayerInputs);
  const auto attach = [&](LayerInput input, const std::optional<Tensor>& part) {
    if (part) layer.inputs[input] = patch.add_constant("weights", *part);
  };
  attach(kLayerWeights, weights.labels);
  if (weights.bits <= 8) attach(kLayerTable, weights.table);
  attach(kLayerScales, weights.scales);
  attach(kLayerMultipliers, weights.multipliers);
  attach(kLayerZeros, weights.zeros);
  layer.attributes["weight_shape"] = weights.shape;
  layer.attributes["weight_bits"] = int64_t{weights.bits};
  layer.attributes["weight_axis"] = weights.axis;
  layer.attributes["weight_group_size"] = weights.group_size;
}

Dims layer_weight_dims(const Site& site) {
  if (!site.node.has("weight_shape")) return site.dims(kLayerWeights);
  const auto& shape = site.node.get<Shape>("weight_shape");
  return {shape.begin(), shape.end()};
}

EncodedWeights layer_weights(const Site& site, int64_t axis) {
  const Node& node = site.node;
  if (!node.has("weight_shape"))
    return EncodedWeights::of_floats(site.constant(kLayerWeights), axis);
  const auto part = [&](LayerInput input) {
    return site.has(input) ? std::optional(site.constant(input)) : std::nullopt;
  };
  return {.shape = node.get<Shape>("weight_shape"),
          .bits = static_cast<int>(node.get<int64_t>("weight_bits")),
          .labels = site.constant(kLayerWeights),
          .table = part(kLayerTable).value_or(Tensor()),
          .axis = node.get<int64_t>("weight_axis"),
          .group_size = node.get<int64_t>("weight_group_size"),
          .scales = part(kLayerScales),
          .multipliers = part(kLayerMultipliers),
          .zeros = part(kLayerZeros)};
}

IntegerFit integer_fit(const EncodedWeights& weights) {
  if (weights.table.dtype() != DType::kInt8 || (weights.group_size > 0 && !weights.multipliers)) {
    return IntegerFit::kNone;
  }
  if (!weights.zeros && !weights.multipliers) return IntegerFit::kDirect;
  const auto [low, high] = std::ranges::minmax(weights.table.to_vector<float>());
  const std::vector<float> zeros = weight_zeros(weights).to_vector<float>();
  const std::vector<float> factors = weight_factors(weights, false).to_vector<float>();
  for (size_t i = 0; i < zeros.size(); ++i) {
    if ((low - zeros[i]) * factors[i] < INT8_MIN || (high - zeros[i]) * factors[i] > INT8_MAX) {
      return weights.multipliers ? IntegerFit::kNone : IntegerFit::kZerosApart;
    }
  }
  return IntegerFit::kDirect;
}

}  // namespace bitfold
