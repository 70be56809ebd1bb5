// Quantization-aware training of one layer's weights, for linear grids and codebooks alike.
//
// The float master weights are kept as codes: each weight over its scale. The graph reads the level
// nearest to each code, times the scale. Its gradient passes straight through to the codes, and the
// scales learn from their own. After each step every centroid of a codebook becomes the mean of the
// codes that are nearest to it.
#pragma once

#include "numerics/encoded_weights.h"
#include "numerics/linear.h"
#include "train/parameter.h"

namespace bitfold {

/// How weights are stored when training starts.
struct WeightRounding {
  /// Of at most 8 bits, with at most a scale for each channel.
  EncodedWeights encoded;
  /// The codes that a linear grid may use.
  Grid grid;
};

class RoundedParameter final : public Parameter {
 public:
  /// The value starts as `start` has it. `floats` place the codes within their levels' cells.
  RoundedParameter(const WeightRounding& start, const Tensor& floats, Shape perm);

  Tensor value() const override { return weights_; }
  void update(const Stride& stride, const float* gradient) override;
  std::vector<Tensor> state(bool with_moments) const override;
  void refresh(const TrainingKernels& kernels, ThreadPool& pool) override;

  /// The present value, in the form and the order of axes of the start.
  EncodedWeights encoded() const;

 private:
  bool is_codebook() const { return centroids_.size() > 0; }
  /// The row of the multipliers and zero points that a row of codes takes.
  int64_t group_offset(int64_t row) const;
  /// What one step of the stored table is worth.
  float table_step() const;
  void place_codes(const Tensor& floats);
  void move_centroids(const Stride& stride);

  EncodedWeights start_;
  Grid grid_;
  Shape perm_;
  Tensor weights_;
  Descent codes_;
  /// The logarithm of what each scale has grown by.
  Descent gains_;
  /// Ascending; empty for a linear grid.
  Tensor centroids_;
  std::vector<float> multipliers_, zeros_, first_scales_;
  /// These follow from the gains and the centroids.
  std::vector<float> scales_, levels_;
};

}  // namespace bitfold
