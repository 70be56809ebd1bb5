// The ways to treat each layer that the options leave open, with what each costs and loses.
#pragma once

#include <vector>

#include "quantize/allocation.h"
#include "quantize/cost_model.h"
#include "quantize/sensitivity.h"

namespace bitfold {

/// What ladders are made from. There is one for each of `layers`.
struct LadderSource {
  const QuantizeOptions& options;
  WeightCache& cache;
  SensitivityProbe& probe;
  const Progress& progress;
  /// Of the cache's calibration.
  const std::vector<Layer>& layers;
  const std::vector<LayerWork>& work;
  /// The options' own recipe, and the load that it was found to have.
  const Recipe& start;
  double start_load;
};

/// Each starts at the options' own recipe, and rises through dynamic, 16-bit and float activations
/// to fp16 and float weights. The cost is time.
std::vector<Ladder> speed_ladders(const LadderSource& source);

/// Each rises from 1 bit through 8 to fp16 and float. The cost is bytes. Activations take no bytes,
/// so they are settled first, and raised only as far as leaves most of the budget to the weights.
std::vector<Ladder> size_ladders(const LadderSource& source);

}  // namespace bitfold
