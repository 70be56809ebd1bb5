// A dense convolution and its two gradients, on channels-last floats with weights that change from
// call to call. 3x3 filters at stride 1 take Winograd's method, with a quarter of the products.
// Results do not depend on the number of threads.
#pragma once

#include "ops/operator.h"
#include "train/kernels/training_kernels.h"

namespace bitfold {

struct ConvShape {
  int64_t images;
  /// Its channels are the input's.
  Window window;
  int64_t outputs;
  int64_t groups;

  int64_t taps() const { return window.y.kernel * window.x.kernel; }
  bool is_depthwise() const { return groups > 1 && groups == outputs && groups == window.channels; }
  int64_t macs() const {
    return images * window.y.output * window.x.output * outputs * taps() * window.channels / groups;
  }
};

/// The step takes the input, weights as [tap][input of the group][output], and perhaps a bias.
Step convolution_step(const Binding& binding, const TrainingKernels& kernels,
                      const ConvShape& shape, bool relu);

/// The step takes the output's gradient, and weights as [tap][output of the group][input].
Step input_gradient_step(const Binding& binding, const TrainingKernels& kernels,
                         const ConvShape& shape);

/// The step takes the input and the output's gradient.
Step weight_gradient_step(const Binding& binding, const TrainingKernels& kernels,
                          const ConvShape& shape);

}  // namespace bitfold
