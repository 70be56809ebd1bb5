#include "numerics/accumulator.h"

#include <cmath>
#include <limits>

namespace bitfold {
namespace {

/// Under half of int32, since rounding can double a small weight.
constexpr double kAccumulatorRoom = 1e9;

/// The largest magnitude of the sum of products, with inputs counted in steps of their grid.
template <class T>
double largest_sum(std::span<const T> weights, Grid input_grid) {
  double sum = 0;
  for (const T weight : weights) sum += std::abs(static_cast<double>(weight));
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

int32_t quantize_bias(double bias, float scale, std::span<const int8_t> weights, Grid input_grid) {
  const double room =
      std::max(std::numeric_limits<int32_t>::max() - largest_sum(weights, input_grid), 0.0);
  return static_cast<int32_t>(std::clamp(std::nearbyint(bias / scale), -room, room));
}

}  // namespace bitfold
