#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "numerics/encoded_weights.h"
#include "quantize/layer.h"
#include "quantize/matrix.h"
#include "quantize/recipe.h"

namespace bitfold {

/// The values that a layer's weights may take: `(level - zero) * factor`. The levels are the
/// integers or a codebook. Factors and zeros are matrices of [scale groups, outputs], and weights
/// of [depth, outputs]. The grid holds only what a file, and if need be the integer kernels, can.
class WeightGrid {
 public:
  /// A layer that computes in integers has `least_scales`, one for each output. The levels start
  /// as the integers.
  WeightGrid(const Layer& layer, const WeightRecipe& recipe, std::vector<float> least_scales);

  const WeightRecipe& recipe() const { return recipe_; }
  /// In rising order.
  const std::vector<float>& levels() const { return levels_; }
  const Matrix& factors() const { return factors_; }
  /// The largest magnitude that centroids are given as integers; 0 if they are floats.
  int highest_centroid() const;

  /// The row of factors that an input has.
  int64_t scale_group(int64_t input) const;

  /// Takes the nearest factors that can be stored.
  void set_factors(const Matrix& wanted);
  void set_zeros(Matrix zeros) { zeros_ = std::move(zeros); }
  /// `centroids` are in rising order, and multiply `factors`.
  void set_codebook(std::vector<double> centroids, const Matrix& factors);

  /// For one input and the outputs from `first` on: the level nearest to each value.
  void find_levels(int64_t input, int64_t first, std::span<const float> values,
                   uint8_t* indices) const;
  /// The reverse.
  void look_up(int64_t input, int64_t first, const uint8_t* indices, std::span<float> values) const;

  /// `indices` are uint8 as [depth, outputs], and say which level each weight has.
  Matrix decode(const Tensor& indices) const;
  EncodedWeights encode(const Tensor& indices) const;

 private:
  bool is_linear() const { return recipe_.form == WeightForm::kLinear; }
  bool has_groups() const { return recipe_.granularity == Granularity::kGroup; }
  int highest_multiplier() const;
  Tensor table() const;
  Tensor per_group(const Matrix& values, DType dtype, const Shape& shape) const;

  const Layer* layer_;
  WeightRecipe recipe_;
  std::vector<float> least_scales_;
  std::vector<float> levels_;
  /// Between neighbouring centroids.
  std::vector<float> thresholds_;
  /// Each factor is a whole multiple of its output's scale.
  std::vector<float> scales_;
  Matrix factors_;
  Matrix zeros_;
};

}  // namespace bitfold
