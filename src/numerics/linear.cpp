#include "numerics/linear.h"

namespace bitfold {
namespace {

float scale_of_span(double span, int32_t steps) {
  return span == 0 ? kScaleOfZeros : std::max(static_cast<float>(span / steps), kMinScale);
}

}  // namespace

Range range_of(std::span<const float> values) {
  Range range;
  for (const float value : values) {
    range.low = std::min(range.low, value);
    range.high = std::max(range.high, value);
  }
  return range;
}

QuantParams choose_affine(Range range, Grid grid) {
  const double low = std::min(range.low, 0.0F);
  const double high = std::max(range.high, 0.0F);
  const float scale = scale_of_span(high - low, grid.max - grid.min);
  const float zero = round_to_even(static_cast<float>(grid.min - low / scale));
  return {scale, std::clamp(static_cast<int32_t>(zero), grid.min, grid.max)};
}

QuantParams choose_symmetric(Range range, Grid grid) {
  return {scale_of_span(range.magnitude(), grid.max), 0};
}

}  // namespace bitfold
