// An integer layer sums `qbias + sum qw (qx - Zx)` in int32, in units of Sw Sx. These functions
// keep that sum from overflowing on any input.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "numerics/linear.h"

namespace bitfold {

/// The unit of the accumulator, and so the scale of the bias.
inline float accumulator_scale(float weight_scale, float input_scale) {
  return weight_scale * input_scale;
}

/// The least scale for one output's weights at which its sum fits in int32.
float min_weight_scale(std::span<const float> weights, float bias, float input_scale,
                       Grid input_grid);

/// Whether a sum of `depth` products fits whatever the weights' codes are, beside such a bias as
/// min_weight_scale() allows.
bool any_codes_fit(int64_t depth, Grid weight_codes, Grid input_grid);

/// The code of `bias` at `scale`. Absent if it does not fit beside the products with weights whose
/// codes' magnitudes sum to `code_magnitudes`.
std::optional<int32_t> quantize_bias(double bias, float scale, double code_magnitudes,
                                     Grid input_grid);

}  // namespace bitfold
