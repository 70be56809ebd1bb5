#pragma once

#include <string>
#include <vector>

#include "graph/own_format.h"
#include "quantize/quantize.h"
#include "quantize/weight_cache.h"

namespace bitfold {

/// The numbers that go with a recipe.
struct Fitted {
  /// For each value whose range is taken.
  NameMap<QuantParams> params;
  /// For each value that a layer takes at 16 bits.
  NameMap<QuantParams> wide_params;
  /// By Layer::output().
  NameMap<QuantizedWeights> weights;
  TapRanges taps;
};

/// A model in QDQ form, and what was done to make it.
struct QuantizedGraph {
  Graph graph;
  Recipe recipe;
  Fitted fitted;
  /// Without `sqnr_db`, which takes a run.
  std::vector<LayerResult> layers;
  std::vector<FloatNode> float_nodes;
  /// The result of each layer's kernel: its name in the calibration's graph, and in this one.
  std::vector<std::string> float_results;
  std::vector<std::string> results;
};

/// Rewrites a simplified float graph as `recipe` says.
QuantizedGraph apply_recipe(const Graph& graph, const Recipe& recipe, Fitted fitted);

/// The same for the graph and the numbers of the cache's calibration. With the weights in the cache
/// already, and no layer to fit in sequence, that takes milliseconds.
QuantizedGraph apply_recipe(WeightCache& cache, const Recipe& recipe);

}  // namespace bitfold
