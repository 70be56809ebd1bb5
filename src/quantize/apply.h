#pragma once

#include <string>
#include <vector>

#include "graph/own_format.h"
#include "quantize/calibration.h"
#include "quantize/quantize.h"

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

/// Rewrites the calibration's graph as `recipe` says.
QuantizedGraph apply_recipe(const Calibration& calibration, const Recipe& recipe, ThreadPool& pool);

}  // namespace bitfold
