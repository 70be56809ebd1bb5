// Runs the float model on samples, and keeps summaries of a fixed size: memory does not grow with
// the number of samples. The processes of a cluster take turns with the batches, and all end with
// the summaries of the whole.
#pragma once

#include "base/progress.h"
#include "data/dataset.h"
#include "quantize/histogram.h"
#include "quantize/input_moments.h"
#include "quantize/recipe.h"

namespace bitfold {

/// A float model, and what is known of its activations. Without data, that is nothing.
struct Calibration {
  /// It computes what the given graph does, with the same layers, but its channels are equalized.
  Graph graph;
  /// Of each quantized value.
  NameMap<Histogram> histograms;
  /// By Layer::output().
  NameMap<InputMoments> moments;
  /// The samples that were observed, or null. They must outlive this.
  const Dataset* data = nullptr;
};

/// Scales channels to suit `recipe`, and observes what it needs. If all its layers are static, as
/// in `uniform_recipe(graph, {})`, that serves any other recipe too.
Calibration calibrate(const Graph& graph, const Recipe& recipe, const Dataset& data,
                      ThreadPool& pool, const Progress& progress = ignore_progress);

/// The scale and zero point of an activation's unsigned codes.
QuantParams choose_activation_params(const Histogram& histogram, Calibrator calibrator, int bits);

}  // namespace bitfold
