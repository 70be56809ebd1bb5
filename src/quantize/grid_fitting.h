// The steps that fit a WeightGrid to a layer. They serve linear grids and codebooks alike, and all
// lower the same cost: that of the weights' errors at the layer's output.
#pragma once

#include <span>

#include "quantize/error_feedback.h"
#include "quantize/weight_grid.h"

namespace bitfold {

/// Weights rounded to a grid.
struct RoundedWeights {
  /// uint8, as [depth, outputs]: which level each has.
  Tensor indices;
  /// What each was rounded from.
  Matrix wanted;
  /// As [scale groups, outputs].
  Matrix costs;
};

class GridFitter {
 public:
  GridFitter(WeightGrid grid, const ErrorFeedback& feedback, ThreadPool& pool)
      : grid_(std::move(grid)), feedback_(feedback), pool_(pool) {}

  const WeightGrid& grid() const { return grid_; }

  /// Spreads a linear grid over the range of the weights.
  void cover_range();
  /// Normalises the weights that share each factor, and finds one codebook for them all.
  void start_codebook();

  /// From now on, rounding passes errors on to other weights.
  void start_feedback() { feeds_back_ = true; }
  RoundedWeights round() const;

  /// Rounds with each multiple of the factors, and keeps the best for each. Below 1 that clips.
  void search_factors(std::span<const float> multiples);
  /// Finds the codebook for the values that round() has to round, feedback included.
  void cluster_again();

  /// These two are least squares, with the weights' indices fixed.
  void refit_factors(const Tensor& indices);
  void refit_centroids(const Tensor& indices);

 private:
  const Matrix& costs() const {
    return feeds_back_ ? feedback_.residual_costs() : feedback_.lone_costs();
  }
  /// Replaces each element by `combine` of all that have to share its factor.
  template <class Combine>
  void share(const Matrix& values, bool whole_outputs, const Combine& combine) const;
  /// Folds `fold(total, weight)` over the weights of each factor, from zero.
  template <class Fold>
  Matrix fold_weights(const Fold& fold) const;
  /// k-means on `values` over `factors`.
  void cluster(const Matrix& values, const Matrix& factors);

  WeightGrid grid_;
  const ErrorFeedback& feedback_;
  ThreadPool& pool_;
  bool feeds_back_ = false;
};

}  // namespace bitfold
