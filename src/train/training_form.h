// The form in which a graph trains: channels-last, on layers whose weights may change between
// calls.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// A constant that training changes.
struct Learned {
  enum class Role { kWeights, kBias, kVector, kStepSize };

  std::string name;
  Role role;
  /// Weights train with their axes in this order, which puts the output channels last.
  Shape perm;
  /// For a bias, the weights of its layer, and their `perm`.
  std::string weights;
  Shape weights_perm;
};

/// A BatchNormalization, whose constants follow the moments of the batches.
struct RunningMoments {
  /// The value that holds a batch's, and the one that they normalize.
  std::string value;
  std::string normalized;
  std::string mean;
  std::string variance;
};

struct TrainingForm {
  /// It runs as it is, by Model::of_lowered().
  Graph graph;
  std::vector<Learned> learned;
  std::vector<RunningMoments> moments;
};

/// `graph` is simplified, but may hold BatchNormalization and fake quantization.
TrainingForm training_form(const Graph& graph, bool bfloat16);

/// The graph with one more input in the place of each learned constant, in its training order.
Graph with_learned_inputs(const TrainingForm& form);

/// `tensor` with its axes in the order of `perm`, which may be empty. The elements are its own.
Tensor permuted(const Tensor& tensor, const Shape& perm);

}  // namespace bitfold
