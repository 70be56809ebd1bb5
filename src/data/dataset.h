#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace bitfold {

/// One call's worth of samples.
struct Batch {
  /// In the model's order, with its element types.
  std::vector<Tensor> inputs;
  /// One for each sample; empty if the data has none.
  std::vector<int64_t> labels;
  /// How many samples are real. A model with a fixed batch gets the last one repeated to fill it.
  int64_t count = 0;
};

/// An output of a streaming model, and the input that takes it at the next frame.
struct StateLink {
  std::string output;
  std::string input;
};

/// Samples fitted to a model's inputs, read on demand.
class Dataset {
 public:
  Dataset() = default;
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual bool has_labels() const = 0;
  /// Whether each sample is a whole feed, so that a batch holds one and outputs have no batch axis.
  virtual bool whole_feeds() const = 0;
  /// How many samples to read at a time: the model's fixed batch, 1 if samples differ in shape or
  /// are whole feeds, and otherwise as many as keep a batch's activations small.
  virtual int64_t batch_size() const = 0;
  /// Reads at most batch_size() samples. Rejects NaN and infinities, naming the sample.
  virtual Batch read(std::span<const int64_t> samples, ThreadPool& pool) const = 0;
  /// A sample's place in the dataset that this is a subset of, through any number of subsets.
  virtual int64_t origin(int64_t sample) const { return sample; }
  /// If there are any, the samples are frames, which follow each other as their origins do.
  virtual std::span<const StateLink> states() const { return {}; }
};

/// Some of a dataset's samples, in the given order.
std::shared_ptr<const Dataset> subset(std::shared_ptr<const Dataset> data,
                                      std::vector<int64_t> samples);

/// 0 to `count - 1`. Unlike std::shuffle, it gives the same order with every standard library.
std::vector<int64_t> shuffled_indices(int64_t count, uint64_t seed);

inline Batch first_sample(const Dataset& data, ThreadPool& pool) {
  const int64_t first = 0;
  return data.read({&first, 1}, pool);
}

/// Reads all of `data` in order, and calls `visit(batch)` for each batch.
template <class Visit>
void for_each_batch(const Dataset& data, ThreadPool& pool, const Visit& visit) {
  std::vector<int64_t> samples;
  for (int64_t next = 0; next < data.size(); samples.clear()) {
    while (next < data.size() && std::ssize(samples) < data.batch_size()) samples.push_back(next++);
    visit(data.read(samples, pool));
  }
}

}  // namespace bitfold
