// Inputs after a Relu have a large mean. Any change to a layer's weights then mostly shifts its
// outputs, and the gradients of all weights of a channel push the same way. BatchNorm takes that
// out, but exporters fold it away. So a layer trains as
//
//     y = W (x - m) + c,    with the bias  b = c - W m,
//
// where m is its mean input patch at the start. That costs no pass over the activations.
#pragma once

#include <span>
#include <vector>

#include "data/dataset.h"
#include "train/descent.h"
#include "train/training_form.h"

namespace bitfold {

class Centering {
 public:
  /// Centres nothing.
  Centering() = default;
  /// Centres each layer whose weights and bias are learned and its own. `values` are those of
  /// `form.learned`, which must stay where they are.
  Centering(const TrainingForm& form, std::span<const Tensor> values, const Batch& batch,
            const TrainingKernels& kernels, ThreadPool& pool);

  /// What the graph reads in the place of `values`.
  std::vector<Tensor> inputs(std::vector<Tensor> values) const;
  /// The gradient of one of the values, from those of the inputs. It is valid until the next call.
  const float* gradient(size_t index, std::span<const Tensor> gradients, const Stride& stride);
  /// Brings the biases up to date with the values.
  void refresh(const TrainingKernels& kernels, ThreadPool& pool);

 private:
  struct CenteredLayer {
    size_t weights_index, bias_index;
    Tensor weights, offset;
    /// Shaped as the weights.
    Tensor means;
    /// `W m` at the start.
    std::vector<float> first_shift;
    Tensor bias;
  };

  std::vector<CenteredLayer> layers_;
  std::vector<float> scratch_;
};

}  // namespace bitfold
