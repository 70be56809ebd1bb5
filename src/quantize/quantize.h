#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/thread_pool.h"
#include "data/dataset.h"
#include "graph/graph.h"
#include "measure/evaluation.h"
#include "onnx/model_file.h"
#include "quantize/options.h"
#include "train/trainer.h"

namespace bitfold {

/// What became of a node that has weights.
struct LayerResult {
  /// As in the float model.
  std::string name;
  std::string op;
  /// "static", "weight-only" or "float".
  std::string scheme;
  /// 32 stands for float.
  int weight_bits = 32;
  int activation_bits = 32;
  int64_t parameters = 0;
  /// Of the stored weights against the float ones.
  double weight_sqnr_db = kMaxSqnrDb;
  /// Of the layer's result on held-out samples, with the error of all the layers before it.
  std::optional<double> sqnr_db;
  /// Why the search raised it; empty if it did not.
  std::string reason;
  /// Or "Winograd F(2,3)", "Winograd F(4,3)", or "paired" for codes of 7 bits on both sides.
  std::string algorithm = "direct";
};

/// Whether any layer left float.
bool quantizes_any(const std::vector<LayerResult>& layers);

constexpr std::string_view name_of(Goal goal) {
  return goal == Goal::kSpeed ? "speed" : "size";
}

/// What the budget search did.
struct SearchReport {
  Goal goal = Goal::kSpeed;
  /// How many samples steered it. They neither calibrated nor verified.
  int64_t samples = 0;
  /// The whole candidates that ran on them.
  int trials = 0;
  /// The candidates that the held-out samples rejected.
  int steps_back = 0;
  /// The result's error on the steering samples, where 1 is the budget less its margin.
  double load = 0;
  /// Whether any layer differs from what the options alone give.
  bool mixed = false;
};

/// A node that computes in float.
struct FloatNode {
  std::string name;
  std::string op;
  /// As in "it has no integer kernel". Nodes that stayed for the same reason have the same text.
  std::string reason;
};

/// One verified model of a run that may train or prune.
struct Stage {
  /// As in "post-training", "60% pruned" or "epoch 2".
  std::string name;
  int64_t bytes = 0;
  /// On the held-out samples.
  Evaluation evaluation;
  /// After an epoch, the score_of() the simulation that was trained.
  std::optional<double> simulated;
  /// On the steering samples, as in a SearchReport.
  double load = 0;
  bool within_budget = false;
  /// Whether it is the result.
  bool kept = false;
};

struct LatencyChange {
  int64_t batch = 1;
  double before_ms = 0;
  double after_ms = 0;
};

struct QuantizeResult {
  /// What to write. These are the bytes that were verified.
  ModelBytes bytes;
  int64_t bytes_before = 0;
  int64_t bytes_after = 0;
  /// As the command line spells it, or "mixed" if the search chose for single layers.
  std::string scheme;
  /// Absent if nothing was left to a search.
  std::optional<SearchReport> search;
  int64_t calibration_samples = 0;
  /// Empty unless the options allow training or pruning.
  std::vector<Stage> stages;
  /// Absent if no epoch was run.
  std::optional<TrainingReport> training;
  /// The share of the weights that pruning removed, if it was asked for.
  std::optional<double> pruned;

  /// "accuracy" (percent) with labels, else "sqnr_db" (the least; `before` is 200), or "none".
  std::string metric = "none";
  std::optional<double> before;
  std::optional<double> after;
  /// The limits that applied. With `no_budget` they are the defaults, and may be missed.
  Budget budget;
  /// Absent if unverified.
  std::optional<bool> within_budget;
  /// Beside the float model on held-out samples, so `against` is present. Absent if unverified.
  std::optional<Evaluation> evaluation;
  /// Absent if timing is off, or if there is no data to give the sizes that the model leaves open.
  std::optional<LatencyChange> latency;

  /// In graph order.
  std::vector<LayerResult> layers;
  std::vector<FloatNode> float_nodes;
  /// All of them, including those of `evaluation`.
  std::vector<std::string> warnings;
};

/// Quantizes `model`, whose file has `bytes_before` bytes, and keeps its metadata. It calibrates on
/// `data` and verifies on `eval`, or without that on samples held out of `data`. Either may be
/// null. A missed budget is an Error of kind kOverBudget, which says what would meet it.
QuantizeResult quantize(Graph model, int64_t bytes_before,
                        const std::shared_ptr<const Dataset>& data,
                        std::shared_ptr<const Dataset> eval, const QuantizeOptions& options,
                        ThreadPool& pool, const Progress& progress = ignore_progress);

}  // namespace bitfold
