#include "train/rounded_parameter.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/arguments.h"
#include "ops/strided.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

/// A weight changes only when its code crosses to another level, so few levels call for long steps.
std::vector<float> code_units(const Tensor& weights, int bits) {
  const float boost = bits == 1 ? 4 : bits == 2 ? 2 : bits == 3 ? 1.4F : 1;
  std::vector<float> units = column_sizes(weights);
  for (float& unit : units) unit *= boost;
  return units;
}

Descent gain_descent(const EncodedWeights& encoded) {
  constexpr float kUnit = 0.25F;
  const int64_t count = encoded.scales ? encoded.scales->size() : 1;
  return {Tensor::zeros(DType::kFloat32, {count}), std::vector(count, kUnit)};
}

/// Where the level nearest to `code` stands among `levels`.
size_t nearest_level(std::span<const float> levels, float code) {
  size_t index = 0;
  for (size_t step = levels.size() / 2; step > 0; step /= 2) {
    if (code > (levels[index + step - 1] + levels[index + step]) / 2) index += step;
  }
  return index;
}

/// How far from its level a code may start, as a share of the way to the next. The limits are
/// spread by the golden ratio, or the codes that wait at them would all cross over in the same
/// step.
float reach_in_cell(int64_t index) {
  const float spread = static_cast<float>(static_cast<uint32_t>(index) * 2654435769U) * 0x1p-32F;
  return 0.15F + 0.345F * spread;
}

}  // namespace

RoundedParameter::RoundedParameter(const WeightRounding& start, const Tensor& floats, Shape perm)
    : start_(start.encoded),
      grid_(start.grid),
      perm_(std::move(perm)),
      weights_(permuted(decode_weights(start_), perm_)),
      codes_(weights_.copy(), code_units(weights_, start_.bits)),
      gains_(gain_descent(start_)),
      centroids_(start_.is_linear() ? Tensor(DType::kFloat32, {0})
                                    : start_.table.cast(DType::kFloat32).copy()),
      first_scales_(channel_scales(start_)),
      scales_(first_scales_) {
  const auto by_rows = [&](const Tensor& values) {
    return (start_.group_size > 0 ? permuted(values, perm_) : values).to_vector<float>();
  };
  multipliers_ = by_rows(weight_factors(start_, false));
  zeros_ = by_rows(weight_zeros(start_));
  std::ranges::sort(centroids_.mutable_values<float>());
  levels_ = centroids_.to_vector<float>();
  place_codes(permuted(floats, perm_));
}

int64_t RoundedParameter::group_offset(int64_t row) const {
  if (start_.group_size == 0) return 0;
  const int64_t inputs = start_.shape[1 - start_.axis];
  const int64_t group =
      row / inputs * ceil_div(inputs, start_.group_size) + row % inputs / start_.group_size;
  return group * codes_.columns();
}

// Error feedback may have given a weight another level than its nearest. Its code then waits near
// the edge of that level's cell. The codes of each centroid are moved until it is their mean.
void RoundedParameter::place_codes(const Tensor& floats) {
  constexpr float kOpen = std::numeric_limits<float>::infinity();
  const std::span<const float> stored = weights_.values<float>();
  const std::span<const float> exact = floats.values<float>();
  const int64_t columns = codes_.columns();
  std::vector<float> shifts(levels_.size());
  for (int pass = is_codebook() ? 4 : 1; pass > 0; --pass) {
    std::vector<double> excess(levels_.size());
    std::vector<double> counts(levels_.size());
    for (int64_t row = 0; row < codes_.rows(); ++row) {
      const int64_t group = group_offset(row);
      float* codes = codes_.row(row);
      for (int64_t i = 0; i < columns; ++i) {
        const float factor = multipliers_[group + i] * scales_[i];
        const float level = stored[row * columns + i] / factor + zeros_[group + i];
        const float code = exact[row * columns + i] / factor + zeros_[group + i];
        const float reach = reach_in_cell(row * columns + i);
        if (!is_codebook()) {
          codes[i] = std::clamp(code, level - reach, level + reach);
          continue;
        }
        const size_t k = nearest_level(levels_, level);
        const float below = k > 0 ? levels_[k] - levels_[k - 1] : kOpen;
        const float above = k + 1 < levels_.size() ? levels_[k + 1] - levels_[k] : kOpen;
        codes[i] =
            levels_[k] + std::clamp(code + shifts[k] - levels_[k], -reach * below, reach * above);
        excess[k] += codes[i] - levels_[k];
        ++counts[k];
      }
    }
    for (size_t k = 0; k < shifts.size(); ++k) {
      shifts[k] -= static_cast<float>(1.3 * excess[k] / std::max(counts[k], 1.0));
    }
  }
}

void RoundedParameter::update(const Stride& stride, const float* gradient) {
  if (start_.scales) {
    std::vector<float> of_gains =
        column_products(stride.kernels, stride.pool, gradient, weights_.values<float>().data(),
                        codes_.rows(), codes_.columns());
    if (gains_.columns() == 1) of_gains = {std::accumulate(of_gains.begin(), of_gains.end(), 0.0F)};
    gains_.step(stride, of_gains.data());
  }
  // A group's multiplier makes its steps as much larger as its weights are.
  std::vector<float> factors(scales_.size());
  for (size_t i = 0; i < multipliers_.size(); ++i) {
    factors[i % factors.size()] += multipliers_[i] * first_scales_[i % factors.size()] *
                                   static_cast<float>(factors.size()) / multipliers_.size();
  }
  codes_.step(stride, gradient, factors);
  if (is_codebook()) move_centroids(stride);
  refresh(stride.kernels, stride.pool);
}

void RoundedParameter::move_centroids(const Stride& stride) {
  constexpr int64_t kChunk = 4096;
  const std::span<const float> codes = codes_.values().values<float>();
  const auto count = std::ssize(levels_);
  // For each level, the sum and the number of the codes that are nearest to it or to a higher one.
  std::vector<float> totals(2 * count + 2);
  std::vector<float> scratch(partial_sum_floats(2 * count));
  sum_in_parts(stride.pool, std::ssize(codes), 2 * count, scratch.data(), totals.data(),
               [&](int64_t begin, int64_t end, float* sums) {
                 for (; begin < end; begin += kChunk) {
                   for (int64_t k = 0; k < count; ++k) {
                     const float threshold = k > 0 ? (levels_[k - 1] + levels_[k]) / 2
                                                   : std::numeric_limits<float>::lowest();
                     stride.kernels.add_above(&codes[begin], std::min(kChunk, end - begin),
                                              threshold, sums + 2 * k);
                   }
                 }
               });
  const std::span<float> centroids = centroids_.mutable_values<float>();
  for (int64_t k = 0; k < count; ++k) {
    const float members = totals[2 * k + 1] - totals[2 * k + 3];
    if (members >= 1) centroids[k] = (totals[2 * k] - totals[2 * k + 2]) / members;
  }
  std::ranges::sort(centroids);
}

// An integer table keeps the reach that it had, for which the kernels have room.
float RoundedParameter::table_step() const {
  if (!is_codebook() || start_.table.dtype() == DType::kFloat32) return 1;
  const float reach = range_of(start_.table.to_vector<float>()).magnitude();
  const float largest = range_of(centroids_.values<float>()).magnitude();
  return largest > 0 ? largest / std::max(reach, 1.0F) : 1;
}

void RoundedParameter::refresh(const TrainingKernels& kernels, ThreadPool& pool) {
  for (size_t i = 0; i < scales_.size(); ++i) {
    scales_[i] = first_scales_[i] * std::exp(gains_.row(0)[i % gains_.columns()]);
  }
  levels_ = centroids_.to_vector<float>();
  if (start_.table.dtype() != DType::kFloat32) {
    const float step = table_step();
    for (float& level : levels_) level = round_to_even(level / step) * step;
  }
  const int64_t columns = codes_.columns();
  float* weights = weights_.mutable_values<float>().data();
  pool.for_ranges(codes_.rows(), ceil_div(kTaskElements, columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t group = group_offset(row);
      kernels.round_weights({codes_.row(row), weights + row * columns, &zeros_[group],
                             &multipliers_[group], scales_.data(), columns,
                             is_codebook() ? levels_.data() : nullptr, std::ssize(levels_),
                             static_cast<float>(grid_.min), static_cast<float>(grid_.max)});
    }
  });
}

std::vector<Tensor> RoundedParameter::state(bool with_moments) const {
  std::vector<Tensor> tensors{codes_.values(), gains_.values(), centroids_};
  for (const Descent* descent : {&codes_, &gains_}) {
    if (with_moments) std::ranges::copy(descent->moments(), std::back_inserter(tensors));
  }
  return tensors;
}

EncodedWeights RoundedParameter::encoded() const {
  Tensor labels(DType::kUint8, weights_.shape());
  std::ranges::transform(
      codes_.values().values<float>(), labels.mutable_values<uint8_t>().begin(), [&](float code) {
        return static_cast<uint8_t>(is_codebook() ? nearest_level(levels_, code)
                                                  : quantize_value(code, {}, grid_));
      });
  EncodedWeights encoded = start_;
  encoded.labels = pack_labels(permuted(labels, inverse_permutation(perm_)), start_.bits);
  const float step = table_step();
  if (is_codebook()) {
    std::vector<float> table = levels_;
    if (start_.table.dtype() != DType::kFloat32) {
      for (float& level : table) level = round_to_even(level / step);
    }
    encoded.table = Tensor::vector(table).cast(start_.table.dtype());
  }
  if (start_.scales) {
    std::vector<float> scales(scales_.begin(), scales_.begin() + start_.scales->size());
    for (float& scale : scales) scale *= step;
    encoded.scales = Tensor::of(start_.scales->shape(), scales);
  }
  return encoded;
}

}  // namespace bitfold
