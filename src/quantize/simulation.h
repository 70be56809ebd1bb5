// Quantization-aware training refines the numbers of a recipe: weights, biases and scales. It runs
// on a simulation, a float graph that rounds wherever the quantized one does.
#pragma once

#include "quantize/apply.h"
#include "train/trainer.h"

namespace bitfold {

class Simulation {
 public:
  /// `graph` is the float graph that `start` was made from.
  Simulation(const Graph& graph, const QuantizedGraph& start);

  /// With the model, its simulation and its roundings filled in.
  Lesson lesson() const;

  /// Each of these shows the trainer's present state.
  QuantizedGraph quantized(const Trainer& trainer) const;
  /// The float graph, with its weights rounded.
  Graph learned(const Trainer& trainer) const { return trainer.updated(graph_); }
  Model simulated(const Trainer& trainer, bool bfloat16) const;

 private:
  Graph with_rounding(const Graph& graph) const;

  Recipe recipe_;
  Fitted fitted_;
  /// Each layer of the recipe has a bias of its own, if it takes one.
  Graph graph_;
};

}  // namespace bitfold
