#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "data/dataset.h"

namespace bitfold::test {

/// The samples along axis 0 of one tensor, for a model with one input.
class MemoryDataset : public Dataset {
 public:
  /// With a `fixed_batch`, each batch is filled to that size.
  explicit MemoryDataset(Tensor samples, std::vector<int64_t> labels = {}, int64_t fixed_batch = 0)
      : samples_(std::move(samples)), labels_(std::move(labels)), fixed_batch_(fixed_batch) {}

  int64_t size() const override { return samples_.shape()[0]; }
  bool has_labels() const override { return !labels_.empty(); }
  bool whole_feeds() const override { return false; }
  int64_t batch_size() const override { return fixed_batch_ > 0 ? fixed_batch_ : 16; }

  Batch read(std::span<const int64_t> samples, ThreadPool& /*pool*/) const override {
    Batch batch{.count = std::ssize(samples)};
    Shape shape = samples_.shape();
    shape[0] = std::max(batch.count, fixed_batch_);
    Tensor& input = batch.inputs.emplace_back(samples_.dtype(), shape);
    for (int64_t row = 0; row < shape[0]; ++row) {
      const int64_t index = samples[std::min(row, batch.count - 1)];
      const Tensor sample = samples_.rows(index, index + 1);
      std::copy_n(sample.data(), sample.bytes(), input.data() + row * sample.bytes());
      if (has_labels() && row < batch.count) batch.labels.push_back(labels_[index]);
    }
    return batch;
  }

 private:
  Tensor samples_;
  std::vector<int64_t> labels_;
  int64_t fixed_batch_;
};

}  // namespace bitfold::test
