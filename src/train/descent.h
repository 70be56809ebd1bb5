// AdamW and SGD with momentum, on one array.
//
// Folding BatchNorm leaves a layer's channels with scales that differ a hundredfold, and no one
// learning rate suits them all. So unless the user sets a rate, each column of an array has a unit
// of its own, and steps are a share of that.
#pragma once

#include <vector>

#include "base/tensor.h"
#include "base/thread_pool.h"
#include "train/kernels/training_kernels.h"
#include "train/options.h"

namespace bitfold {

/// What all arrays share in one step.
struct Stride {
  const TrainingKernels& kernels;
  ThreadPool& pool;
  const TrainOptions& options;
  /// From 1.
  int64_t step;
  double rate;
};

class Descent {
 public:
  /// `values` is its own to change, and has a column for each of `units`.
  Descent(Tensor values, std::vector<float> units, bool decays = false);

  Tensor& values() { return values_; }
  const Tensor& values() const { return values_; }
  float* row(int64_t index) { return values_.mutable_values<float>().data() + index * columns(); }
  int64_t columns() const { return std::ssize(units_); }
  int64_t rows() const { return values_.size() / columns(); }
  /// The optimizer's own state.
  std::vector<Tensor> moments() const { return {momentum_, variance_}; }

  /// The units and the gradient may be those of each value times its column's entry in `scales`.
  void step(const Stride& stride, const float* gradient, std::span<const float> scales = {});

 private:
  std::vector<float> column_steps(const Stride& stride, const float* gradient);

  Tensor values_;
  std::vector<float> units_;
  bool decays_;
  Tensor momentum_;
  /// SGD keeps just one, for the whole array.
  Tensor variance_;
};

/// Each column's sum of `a * b`.
std::vector<float> column_products(const TrainingKernels& kernels, ThreadPool& pool, const float* a,
                                   const float* b, int64_t rows, int64_t columns);

}  // namespace bitfold
