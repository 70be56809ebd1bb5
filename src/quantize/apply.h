#pragma once

#include <string>
#include <vector>

#include "graph/own_format.h"
#include "quantize/quantize.h"
#include "quantize/weight_cache.h"

namespace bitfold {

/// A model in QDQ form, and what was done to make it.
struct QuantizedGraph {
  Graph graph;
  /// Without `sqnr_db`, which takes a run.
  std::vector<LayerResult> layers;
  std::vector<FloatNode> float_nodes;
  /// The result of each layer's kernel: its name in the calibration's graph, and in this one.
  std::vector<std::string> float_results;
  std::vector<std::string> results;
};

/// Rewrites the graph of the cache's calibration as `recipe` says. With the weights in the cache
/// already, and no layer to fit in sequence, that takes milliseconds.
QuantizedGraph apply_recipe(WeightCache& cache, const Recipe& recipe);

}  // namespace bitfold
