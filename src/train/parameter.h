#pragma once

#include <memory>
#include <vector>

#include "train/descent.h"
#include "train/training_form.h"

namespace bitfold {

/// What stands behind a learned constant. Tensors have their axes in training order.
class Parameter {
 public:
  Parameter() = default;
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;
  virtual ~Parameter() = default;

  /// What the graph reads. It is always the same memory.
  virtual Tensor value() const = 0;
  virtual void update(const Stride& stride, const float* gradient) = 0;

  /// Shares what decides the value, and after it the optimizers' state if that is asked for.
  virtual std::vector<Tensor> state(bool with_moments) const = 0;
  /// Brings value() up to date, after state() was written to.
  virtual void refresh(const TrainingKernels& /*kernels*/, ThreadPool& /*pool*/) {}
};

/// For a constant of `graph` that stays in float.
std::unique_ptr<Parameter> float_parameter(const Graph& graph, const Learned& learned);

/// The root mean square of each entry of the last axis, but no less than a share of the whole's.
std::vector<float> column_sizes(const Tensor& weights);

}  // namespace bitfold
