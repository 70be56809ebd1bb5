#pragma once

#include "numerics/linear.h"
#include "quantize/histogram.h"
#include "quantize/options.h"

namespace bitfold {

/// The range that `grid` should cover. A narrower one has finer steps, but clips more values.
/// kMse counts the squared error of clipping `clipping_cost` times.
Range choose_range(const Histogram& histogram, Calibrator calibrator, Grid grid,
                   double clipping_cost = 1);

}  // namespace bitfold
