#include "data/dataset.h"

#include <numeric>
#include <random>
#include <utility>

namespace bitfold {
namespace {

class Subset final : public Dataset {
 public:
  Subset(std::shared_ptr<const Dataset> data, std::vector<int64_t> samples)
      : data_(std::move(data)), samples_(std::move(samples)) {}

  int64_t size() const override { return std::ssize(samples_); }
  bool has_labels() const override { return data_->has_labels(); }
  bool whole_feeds() const override { return data_->whole_feeds(); }
  int64_t batch_size() const override { return data_->batch_size(); }
  int64_t origin(int64_t sample) const override { return data_->origin(samples_.at(sample)); }
  std::span<const StateLink> states() const override { return data_->states(); }

  Batch read(std::span<const int64_t> samples, ThreadPool& pool) const override {
    std::vector<int64_t> originals;
    originals.reserve(samples.size());
    for (const int64_t sample : samples) originals.push_back(samples_.at(sample));
    return data_->read(originals, pool);
  }

 private:
  std::shared_ptr<const Dataset> data_;
  std::vector<int64_t> samples_;
};

}  // namespace

std::vector<int64_t> shuffled_indices(int64_t count, uint64_t seed) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::mt19937_64 random(seed);
  for (int64_t i = count - 1; i > 0; --i) std::swap(indices[i], indices[random() % (i + 1)]);
  return indices;
}

std::shared_ptr<const Dataset> subset(std::shared_ptr<const Dataset> data,
                                      std::vector<int64_t> samples) {
  return std::make_shared<Subset>(std::move(data), std::move(samples));
}

}  // namespace bitfold
