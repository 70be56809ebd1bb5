// The rounding errors of an output's weights do not sum to zero, and inputs after a Relu have a
// positive mean. So rounding shifts the mean of each output, and the bias can shift it back.
#pragma once

#include <vector>

#include "quantize/channel_statistics.h"
#include "quantize/weights.h"

namespace bitfold {

/// What to add to the bias of a Conv or Gemm so that each output keeps the mean it had in float.
std::vector<double> bias_correction(const Layer& layer, const QuantizedWeights& weights,
                                    const ChannelStatistics& input, ThreadPool& pool);

}  // namespace bitfold
