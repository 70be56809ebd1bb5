#include "numerics/accumulator.h"

#include <cmath>
#include <limits>

namespace bitfold {
namespace {

/// Under half of int32, since rounding can double a small weight.
constexpr double kAccumulatorRoom = 1e9;

/// The largest magnitude of the sum of products, with inputs counted in steps of their grid.
double largest_sum(std::span<const float> weights, Grid input_grid) {
  double sum = 0;
  for (const float weight : weights) sum += std::abs(static_cast<double>(weight));
  return sum * (input_grid.max - input_grid.min);
}

}  // namespace

float min_weight_scale(std::span<const float> weights, float bias, float input_scale,
                       Grid input_grid) {
  const double reach = largest_sum(weights, input_grid) + std::abs(double{bias}) / input_scale;
  return static_cast<float>(
      std::min<double>(reach / kAccumulatorRoom, std::numeric_limits<float>::max()));
}

bool any_codes_fit(int64_t depth, Grid weight_codes, Grid input_grid) {
  return static_cast<double>(depth) * -weight_codes.min * (input_grid.max - input_grid.min) <=
         kAccumulatorRoom;
}

std::optional<int32_t> quantize_bias(double bias, float scale, double code_magnitudes,
                                     Grid input_grid) {
  const double code = std::nearbyint(bias / scale);
  const double reach = std::abs(code) + code_magnitudes * (input_grid.max - input_grid.min);
  if (!(reach <= std::numeric_limits<int32_t>::max())) return std::nullopt;
  return static_cast<int32_t>(code);
}

}  // namespace bitfold
