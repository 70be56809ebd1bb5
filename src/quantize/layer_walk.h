// Takes samples through a model one layer at a time, and through a copy of it whose weights are
// replaced as it goes. The activations are held in between, so each node runs once for each sample.
// As many samples are held as fit a fixed amount of memory. Early layers have large images, and
// need few; more join as the images shrink.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "quantize/input_moments.h"
#include "quantize/weights.h"

namespace bitfold {

class LayerWalk {
 public:
  static constexpr int64_t kDefaultBytes = int64_t{768} << 20;

  /// The graph, the data and the pool must outlive the walk.
  LayerWalk(const Graph& graph, const Dataset& data, ThreadPool& pool,
            int64_t most_bytes = kDefaultBytes);

  /// Starts with a copy that has the same nodes in the same order, but may have fewer channels.
  LayerWalk(const Graph& graph, Graph copy, const Dataset& data, ThreadPool& pool);

  /// The same places of one batch's input, in the graph and in the copy.
  struct PatchPair {
    Patches exact;
    Patches changed;
  };

  /// Goes on to a layer of the graph, and chooses about so many patches of its input. They are
  /// valid until the walk moves again.
  std::vector<PatchPair> patches(const Layer& layer, int64_t wanted);

  /// Goes on to a layer of the graph, and observes its input in the copy, in wide blocks.
  InputMoments observe(const Layer& layer);

  /// In the copy, gives other weights to a layer that has not been passed.
  void replace(const Layer& layer, const QuantizedWeights& weights);
  /// The bias counts only if the layer takes one.
  void replace(const Layer& layer, Tensor weights, Tensor bias);

 private:
  using Values = NameMap<Tensor>;

  /// What the nodes still to run need of one batch.
  struct Held {
    Values exact;
    /// Empty as long as there is no copy.
    Values changed;

    int64_t bytes() const;
  };

  void advance(size_t position);
  std::vector<std::string> live_values(size_t position) const;
  Held read_batch(int64_t index) const;

  const Graph& graph_;
  std::optional<Graph> copy_;
  const Dataset& data_;
  ThreadPool& pool_;
  int64_t most_bytes_;
  NameMap<ValueType> types_;
  NameMap<ValueType> copy_types_;
  /// Shuffled, so that the first few stand for all.
  std::vector<int64_t> samples_;
  std::vector<Held> batches_;
  /// The names of what is held.
  std::vector<std::string> live_;
};

}  // namespace bitfold
