#pragma once

#include <optional>

#include "measure/evaluation.h"
#include "onnx/model_file.h"
#include "quantize/apply.h"
#include "quantize/reach.h"
#include "quantize/samples.h"

namespace bitfold {

/// What stays the same, whichever options are tried.
struct QuantizeJob {
  /// Cleaned up.
  Graph model;
  SampleSplit samples;
  ThreadPool& pool;
  const Progress& progress;
  /// On the held-out samples, if there are any.
  std::optional<Reference> reference;
  /// What a search may spend of the budget. It is less if `model` is not the reference's own.
  double budget_share = 1;
  /// See reach.h.
  NameSet unreached;
};

/// The outcome of one recipe.
struct Attempt {
  /// The calibration's graph.
  Graph float_graph;
  /// Its graph is the one read back from `bytes`.
  QuantizedGraph quantized;
  ModelBytes bytes;
  /// The same graph before it was written, which has every value that `quantized` names.
  Graph unwritten;
  int64_t calibration_samples = 0;
  /// On the held-out samples.
  std::optional<Evaluation> evaluation;
  std::optional<SearchReport> search;
};

/// Writes the file's bytes, and reads them back.
Attempt written(Attempt attempt);

/// The same, after applying the recipe.
Attempt build_attempt(WeightCache& cache, const Recipe& recipe);

/// Runs it beside the float model on the held-out samples, if there are any.
void verify_attempt(QuantizeJob& job, Attempt& attempt);

/// Observe, recipe, apply, verify. The recipe is that of the options, or what a search finds.
Attempt attempt_options(QuantizeJob& job, const QuantizeOptions& options);

}  // namespace bitfold
