#include "quantize/weight_grid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

/// The recipe without what would be of no use to this layer.
WeightRecipe plainest_recipe(const Layer& layer, WeightRecipe recipe, bool integer) {
  if (recipe.granularity == Granularity::kGroup && !has_groups(layer, recipe.group_size)) {
    recipe.granularity = Granularity::kChannel;
  }
  // The best 256 centroids on the int8 grid are the grid.
  if (integer && recipe.bits >= recipe.code_bits) recipe.form = WeightForm::kLinear;
  if (!integer) recipe.code_bits = WeightRecipe{}.code_bits;
  return recipe;
}

Tensor tensor_of(const Matrix& matrix) {
  const Matrix dense = matrix.dense();
  return Tensor::view(DType::kFloat32, {dense.rows(), dense.columns()}, dense.values().data())
      .copy();
}

}  // namespace

WeightGrid::WeightGrid(const Layer& layer, const WeightRecipe& recipe,
                       std::vector<float> least_scales)
    : layer_(&layer),
      recipe_(plainest_recipe(layer, recipe, !least_scales.empty())),
      least_scales_(std::move(least_scales)),
      scales_(layer.outputs, 1),
      factors_(scale_group(layer.depth() - 1) + 1, layer.outputs, 1),
      zeros_(factors_.rows(), layer.outputs) {
  const Grid codes = recipe_.codes();
  levels_.resize(codes.max - codes.min + 1);
  std::iota(levels_.begin(), levels_.end(), codes.min);
}

int64_t WeightGrid::scale_group(int64_t input) const {
  if (!has_groups()) return 0;
  return input / layer_->taps / recipe_.group_size * layer_->taps + input % layer_->taps;
}

int WeightGrid::highest_centroid() const {
  if (least_scales_.empty()) return has_groups() ? INT16_MAX : 0;
  // The bits of an int8 are shared between the centroids and the multipliers.
  return has_groups() ? std::clamp((2 << recipe_.bits) - 1, 15, 63)
                      : weight_grid(recipe_.code_bits).max;
}

int WeightGrid::highest_multiplier() const {
  if (!has_groups()) return 1;
  if (least_scales_.empty()) return UINT8_MAX;
  if (!is_linear()) return INT8_MAX / highest_centroid();
  const Grid codes = recipe_.codes();
  return std::max(INT8_MAX / (recipe_.affine ? codes.max - codes.min : -codes.min), 1);
}

void WeightGrid::set_factors(const Matrix& wanted) {
  // A factor that is too small clips, which costs more than one that is too large.
  constexpr float kRoundDownBelow = 0.25F;
  const auto most = static_cast<float>(highest_multiplier());
  scales_ = least_scales_;
  scales_.resize(wanted.columns());
  for (int64_t group = 0; group < wanted.rows(); ++group) {
    for (int64_t i = 0; i < wanted.columns(); ++i) {
      scales_[i] = std::max({kMinScale, scales_[i], wanted(group, i) / most});
    }
  }
  if (recipe_.granularity == Granularity::kTensor) {
    std::ranges::fill(scales_, std::ranges::max(scales_));
  }
  const Matrix factors(wanted.rows(), wanted.columns());
  for (int64_t group = 0; group < wanted.rows(); ++group) {
    for (int64_t i = 0; i < wanted.columns(); ++i) {
      const float multiplier = std::ceil(wanted(group, i) / scales_[i] - kRoundDownBelow);
      factors(group, i) = std::min(std::max(1.0F, multiplier), most) * scales_[i];
    }
  }
  factors_ = factors;
}

void WeightGrid::set_codebook(std::vector<double> centroids, const Matrix& factors) {
  centroids.resize(size_t{1} << recipe_.bits, centroids.empty() ? 0 : centroids.back());
  const double peak = std::max(-centroids.front(), centroids.back());
  const bool whole = highest_centroid() > 0;
  const double unit = whole && peak > 0 ? peak / highest_centroid() : 1;
  levels_.clear();
  thresholds_.clear();
  for (const double centroid : centroids) {
    const auto level = static_cast<float>(whole ? std::nearbyint(centroid / unit) : centroid);
    if (!levels_.empty()) thresholds_.push_back(std::midpoint(levels_.back(), level));
    levels_.push_back(level);
  }
  const Matrix wanted = factors.copy();
  for (float& factor : wanted.values()) factor = static_cast<float>(factor * unit);
  set_factors(wanted);
}

void WeightGrid::find_levels(int64_t input, int64_t first, std::span<const float> values,
                             uint8_t* indices) const {
  const float* factors = &factors_(scale_group(input), first);
  if (is_linear()) {
    const float* zeros = &zeros_(scale_group(input), first);
    const float lowest = levels_.front();
    const float highest = levels_.back();
    for (size_t i = 0; i < values.size(); ++i) {
      const float code = round_to_even(values[i] / factors[i]) + zeros[i];
      const auto index = static_cast<int32_t>(std::min(std::max(lowest, code), highest) - lowest);
      indices[i] = static_cast<uint8_t>(index);
    }
    return;
  }
  const float* thresholds = thresholds_.data();
  const size_t half = levels_.size() / 2;
  for (size_t i = 0; i < values.size(); ++i) {
    const float value = values[i] / factors[i];
    size_t index = 0;
    for (size_t step = half; step > 0; step /= 2) {
      index += step * static_cast<size_t>(value > thresholds[index + step - 1]);
    }
    indices[i] = static_cast<uint8_t>(index);
  }
}

void WeightGrid::look_up(int64_t input, int64_t first, const uint8_t* indices,
                         std::span<float> values) const {
  const float* factors = &factors_(scale_group(input), first);
  const float* zeros = &zeros_(scale_group(input), first);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = (levels_[indices[i]] - zeros[i]) * factors[i];
  }
}

Matrix WeightGrid::decode(const Tensor& indices) const {
  Matrix weights(layer_->depth(), layer_->outputs);
  for (int64_t input = 0; input < weights.rows(); ++input) {
    look_up(input, 0, row_of<uint8_t>(indices, input).data(), weights.row(input));
  }
  return weights;
}

Tensor WeightGrid::table() const {
  if (is_linear()) return linear_table(recipe_.bits);
  if (highest_centroid() == 0) return Tensor::vector(levels_);
  return Tensor::vector(levels_).cast(highest_centroid() > INT8_MAX ? DType::kInt16 : DType::kInt8);
}

Tensor WeightGrid::per_group(const Matrix& values, DType dtype, const Shape& shape) const {
  return tensor_of(layer_->is_matmul() ? values : values.transposed()).cast(dtype).reshaped(shape);
}

EncodedWeights WeightGrid::encode(const Tensor& indices) const {
  Tensor labels = layer_->from_columns(indices).copy();
  if (is_linear()) {
    const auto lowest = static_cast<int>(levels_.front());
    for (uint8_t& label : labels.mutable_values<uint8_t>()) label += lowest;
  }
  EncodedWeights encoded{.shape = labels.shape(),
                         .bits = recipe_.bits,
                         .labels = pack_labels(labels, recipe_.bits),
                         .table = table(),
                         .axis = layer_->output_axis(),
                         .scales = Tensor::vector(scales_)};
  if (has_groups()) {
    encoded.group_size = recipe_.group_size;
    const Matrix multipliers = factors_.copy();
    for (int64_t group = 0; group < factors_.rows(); ++group) {
      std::ranges::transform(factors_.row(group), scales_, multipliers.row(group).begin(),
                             [](float factor, float scale) { return std::round(factor / scale); });
    }
    encoded.multipliers = per_group(multipliers, DType::kUint8, encoded.group_shape());
    if (recipe_.affine) encoded.zeros = per_group(zeros_, DType::kInt8, encoded.group_shape());
  } else if (recipe_.granularity == Granularity::kChannel) {
    if (recipe_.affine) encoded.zeros = per_group(zeros_, DType::kInt8, {layer_->outputs});
  } else {
    encoded.scales = Tensor::scalar(scales_[0]);
    if (recipe_.affine) encoded.zeros = Tensor::scalar(static_cast<int8_t>(zeros_(0, 0)));
    if (encoded.table.dtype() == DType::kFloat32 && scales_[0] == 1) encoded.scales.reset();
  }
  return encoded;
}

}  // namespace bitfold
