#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "train/augmentation.h"
#include "train/centering.h"
#include "train/feed.h"
#include "train/objective.h"
#include "train/rounded_parameter.h"
#include "train/schedule.h"

namespace bitfold {

/// What is to be learned, from what, and for how long.
struct Lesson {
  /// Float and simplified, but perhaps with BatchNormalization.
  Graph model;
  /// Puts fake quantization into the model, if it is to have any.
  std::function<Graph(const Graph&)> simulate;
  /// By the name of the weights.
  NameMap<WeightRounding> roundings;
  std::optional<Graph> teacher;
  std::shared_ptr<const Dataset> data;
  /// Other samples, on which to compare epochs; or null.
  std::shared_ptr<const Dataset> steering;
  /// Whether it is the choice of class that counts, if the model makes one, or else each output.
  bool classifies = true;
  /// In epochs.
  std::vector<int64_t> cycles;
  /// The peak, as a share of each channel's weights.
  double rate = 0;
  uint64_t seed = 0;
  /// Whether the result of each epoch is kept, so that a resumed run can go through them again.
  bool keeps_epochs = false;
};

struct TrainingReport {
  int64_t epochs = 0;
  int64_t steps = 0;
  int64_t batch = 0;
  /// "bfloat16" or "float32".
  std::string precision;
  Augmentation augmentation;
  /// The teacher's share of the loss.
  double distill = 0;
  /// The median, from reading the samples to updating the weights.
  double step_ms = 0;
  /// The steps that a checkpoint saved.
  int64_t resumed_steps = 0;
};

class Trainer {
 public:
  /// Resumes if there is a checkpoint of the same lesson with the same options.
  Trainer(Lesson lesson, const TrainOptions& options, ThreadPool& pool);

  /// Takes the model to the end of its next epoch. False if that was passed before resuming and
  /// not kept. Fails on divergence, and after saving a checkpoint on Ctrl-C.
  bool run_epoch(std::string_view stage, const Progress& progress);

  double recent_loss() const { return schedule_.recent_loss(); }
  /// The loss on the lesson's steering samples, now and before any step.
  double steering_loss();
  double first_steering_loss() const { return first_steering_loss_; }
  TrainingReport report() const;

  /// `graph` with the present values of the constants that learn, rounded if they are to be.
  Graph updated(Graph graph) const;
  EncodedWeights encoded(const std::string& weights) const;

 private:
  /// All that the constructor derives before it can make the members.
  struct Setup;
  Trainer(const Setup& setup, const TrainOptions& options, ThreadPool& pool);

  /// Returns whether any process was interrupted.
  bool take_step();
  Gradients mean_gradients(const std::vector<Batch>& calls);
  void follow_moments(const Gradients& gradients);
  std::vector<Tensor> state(bool with_moments) const;
  std::vector<Tensor> learned_state(bool with_moments) const;
  void refresh();
  void start_over();
  bool restore(const std::string& suffix, bool with_moments);

  TrainOptions options_;
  ThreadPool& pool_;
  const TrainingKernels& kernels_;
  TrainingReport report_;
  bool keeps_epochs_;
  Feed feed_;
  std::optional<Feed> steering_;
  double first_steering_loss_ = 0;
  Objective objective_;
  Schedule schedule_;
  std::vector<std::unique_ptr<Parameter>> parameters_;
  Centering centering_;
  /// What the graph reads for each parameter.
  std::vector<Tensor> values_;
  /// The mean and the variance of each of TrainingForm::moments.
  std::vector<Tensor> running_;
  /// A copy of the first learned_state(), for a schedule that may start over.
  std::vector<Tensor> start_;
  /// Where the gradients of several calls or processes add up.
  std::vector<Tensor> sums_;
  std::vector<double> populations_;
  std::vector<double> step_seconds_;
  /// Names this run's checkpoints.
  std::string key_;
};

}  // namespace bitfold
