// The loss of a model on a batch, and its gradient with respect to all that the model learns.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "data/dataset.h"
#include "runtime/session.h"
#include "train/training_form.h"

namespace bitfold {

/// What a model's outputs are held against.
struct Targets {
  /// Simplified. Its outputs are wanted of the model, each at the least noise.
  std::optional<Graph> teacher;
  /// The output that is scored as classes instead, if any.
  std::optional<size_t> classes;
  /// For that output, the teacher's share of the loss. The rest is cross-entropy with the labels.
  double distill = 1;
};

/// Valid until the next call.
struct Gradients {
  double loss = 0;
  /// One for each of TrainingForm::learned, and then for each of its moments, as mean and variance.
  std::span<const Tensor> tensors;
  /// For each of its moments, how many values they were taken over.
  std::span<const double> populations;
};

class Objective {
 public:
  /// `model` is as training_form() takes it.
  Objective(const Graph& model, Targets targets, bool bfloat16, ThreadPool& pool);

  const TrainingForm& form() const { return form_; }

  /// `learned` are the values of TrainingForm::learned, in training order.
  Gradients evaluate(const Batch& batch, std::span<const Tensor> learned);

 private:
  /// The forward and the backward pass, for inputs of some shapes.
  struct Pass {
    std::vector<Shape> shapes;
    Session session;
    size_t losses;
    int64_t samples;
    std::vector<double> populations;
  };

  Pass& pass_for(const Batch& batch, std::span<const Tensor> taught);
  Pass make_pass(const Batch& batch, std::span<const Tensor> taught) const;

  Targets targets_;
  ThreadPool& pool_;
  TrainingForm form_;
  Graph forward_;
  std::optional<Session> teacher_;
  /// The most recently made first.
  std::list<Pass> passes_;
};

/// The Softmax or LogSoftmax that an output is, give or take its shape; else null.
const Node* final_softmax(const Graph& graph, size_t output);

}  // namespace bitfold
