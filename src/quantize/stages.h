// Makes candidates, with and without training, and keeps the record of them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "quantize/attempt.h"

namespace bitfold {

struct Candidate {
  /// Verified.
  Attempt attempt;
  /// The float model that it stands for.
  Graph model;
  /// Its budget_load() on the steering samples.
  double load = 0;
  /// On those too; 0 without labels.
  double accuracy = 0;
  /// Its place among the stages.
  size_t stage = 0;
};

/// How one candidate may be trained.
struct Course {
  /// As in a Lesson.
  std::vector<int64_t> cycles;
  double rate = 0;
  /// Ends the course early.
  std::function<bool(const Candidate&)> suffices;
};

class Stages {
 public:
  /// The job must have calibration and held-out samples, which come from `data`.
  Stages(QuantizeJob& job, std::shared_ptr<const Dataset> data, const QuantizeOptions& options);

  /// Post-training quantization of a model that stands in for the job's. A search spends at most
  /// `share` of the budget on it.
  Candidate quantize(Graph model, const QuantizeOptions& options, std::string name,
                     double share = 1);

  /// Teaches a candidate what the job's model knows. Gives the first epoch that suffices, or else
  /// the one with the least loss on the steering samples, which may be the start. One that holds
  /// the budget comes before one that does not.
  Candidate train(Candidate start, const Course& course);

  /// A model's budget_load() on the steering samples.
  double load_of(const Graph& model);

  /// Whether the verification stays inside this share of the budget.
  bool holds(const Candidate& candidate, double share = 1) const;

  int64_t epochs_left() const { return options_.epochs - (training_ ? training_->epochs : 0); }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::optional<TrainingReport>& training() const { return training_; }

 private:
  Evaluation steer(const Graph& model);
  Candidate record(Attempt attempt, Graph model, Stage stage);

  QuantizeJob& job_;
  std::shared_ptr<const Dataset> data_;
  const QuantizeOptions& options_;
  std::shared_ptr<const Dataset> steering_samples_;
  Reference steering_;
  /// Found when they are first needed.
  std::shared_ptr<const Dataset> training_samples_;
  Budget budget_;
  std::vector<Stage> stages_;
  std::optional<TrainingReport> training_;
};

}  // namespace bitfold
