// How good a model is on a dataset, alone or beside the float model that it came from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/thread_pool.h"
#include "data/dataset.h"
#include "graph/graph.h"
#include "measure/reference.h"
#include "measure/statistics.h"
#include "runtime/model.h"

namespace bitfold {

/// The error of an output, or of one of the parts that it was concatenated from.
struct OutputError {
  std::string output;
  /// The value that the part came from; empty for the whole output.
  std::string part;
  double sqnr_db = kMaxSqnrDb;
  double max_abs_error = 0;
  /// Whether accuracy tells of it: it is the class scores, or a part of them that holds a sample's
  /// class.
  bool scored = false;

  /// As in "boxes" or "detections (part scores)".
  std::string label() const;
};

/// What the float model scores, and how much of that is lost.
struct AccuracyDrop {
  /// In percent.
  double reference_accuracy = 0;
  /// The float model's accuracy minus the other's, in points.
  double points = 0;
  /// The paired 95% interval of `points`.
  Interval interval;
};

/// The SQNR of an output in the first and the last quarter of a stream.
struct Drift {
  std::string output;
  double early_sqnr_db = kMaxSqnrDb;
  double late_sqnr_db = kMaxSqnrDb;
};

struct Comparison {
  /// With labels.
  std::optional<AccuracyDrop> drop;
  /// How often both models predict the same class, in percent. Absent unless they are classifiers.
  std::optional<double> agreement;
  /// For classifiers: MarginNoise::relative_variance().
  double margin_noise = 0;
  /// MarginNoise::near_tie_noise().
  double near_tie_noise = 0;
  /// Each output, followed by its parts if it has several.
  std::vector<OutputError> outputs;
  /// The least of `outputs`.
  double min_sqnr_db = kMaxSqnrDb;
  /// For each output, if the data has states. Each model then runs on its own.
  std::vector<Drift> drift;
};

struct Evaluation {
  int64_t samples = 0;
  /// Top-1 in percent, with labels.
  std::optional<double> accuracy;
  /// From compare().
  std::optional<Comparison> against;
  std::vector<std::string> warnings;
};

/// The accuracy, or without labels the least SQNR. Absent if there is neither.
std::optional<double> score_of(const Evaluation& evaluation);

/// Runs `model` on all of `data`. Rejects labels that are not among the model's classes.
Evaluation evaluate(const Model& model, const Dataset& data, ThreadPool& pool,
                    const Progress& progress = ignore_progress);

/// Runs `model` beside the float model `reference`. Rejects one with other inputs or outputs.
/// Both stop before a final selection; see selections.h.
Evaluation compare(Graph model, Reference& reference, const Progress& progress = ignore_progress);
Evaluation compare(Graph model, const Graph& reference, const Dataset& data, ThreadPool& pool,
                   const Progress& progress = ignore_progress);
/// For a model that is lowered already, and has the outputs of the reference's graph.
Evaluation compare(const Model& model, Reference& reference,
                   const Progress& progress = ignore_progress);

}  // namespace bitfold
