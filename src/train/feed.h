// The samples of each training step, streamed from a dataset. What a step gets depends only on the
// seed and the step's number, so a run can resume anywhere, on any number of processes.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/dataset.h"
#include "graph/graph.h"
#include "train/options.h"

namespace bitfold {

class Feed {
 public:
  /// `stacks` says whether the models take any number of samples in one call.
  Feed(std::shared_ptr<const Dataset> data, int64_t batch, bool stacks, Augmentation augmentation,
       uint64_t seed);

  /// The samples that do not fill a last step wait for another epoch.
  int64_t steps_per_epoch() const { return data_->size() / batch_; }
  int64_t batch() const { return batch_; }

  /// This process's share of a step, as a batch for each call of the model.
  std::vector<Batch> read(int64_t step, ThreadPool& pool);
  /// One call's worth, the same in every process and not augmented.
  Batch typical_batch(ThreadPool& pool) const;

 private:
  std::shared_ptr<const Dataset> data_;
  int64_t batch_;
  bool stacks_;
  Augmentation augmentation_;
  uint64_t seed_;
  int64_t shuffled_epoch_ = -1;
  std::vector<int64_t> order_;
};

/// 128, or fewer if the samples are large or few.
int64_t default_training_batch(const Dataset& data, ThreadPool& pool);

/// The graph for any number of samples at once, if a trial shows that it keeps them apart.
std::optional<Graph> with_open_batch(Graph graph, const Dataset& data, ThreadPool& pool);

}  // namespace bitfold
