#include "data/array_dataset.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "data/array_fit.h"
#include "data/batching.h"

namespace bitfold {
namespace {

/// In a folder, a file of up to this many samples is opened anew for each read, since there may be
/// more such files than a process can map.
constexpr int64_t kFewSamples = 8;

Shape sample_shape(const StoredArray& array) {
  return array.shape.empty() ? Shape{} : Shape(array.shape.begin() + 1, array.shape.end());
}

std::vector<Shape> sample_shapes(const FittedArrays& fitted) {
  std::vector<Shape> shapes;
  for (const StoredArray& array : fitted.arrays) shapes.push_back(sample_shape(array));
  return shapes;
}

class ArrayDataset final : public Dataset {
 public:
  ArrayDataset(std::span<const std::filesystem::path> files, std::span<const Port> inputs,
               const std::function<FittedArrays(const std::filesystem::path&)>& fit)
      : inputs_(inputs.begin(), inputs.end()) {
    std::vector<Shape> shapes;
    bool uniform = true;
    for (const std::filesystem::path& path : files) {
      FittedArrays fitted = fit(path);
      if (shards_.empty()) {
        shapes = sample_shapes(fitted);
        choose_rows(fitted);
      }
      uniform &= sample_shapes(fitted) == shapes;
      add_shard(path, std::move(fitted), files.size() == 1);
    }
    int64_t elements = 0;
    for (const Shape& shape : shapes) elements += element_count(shape);
    if (uniform && !whole_feeds_) batch_size_ = fixed_rows_.value_or(comfortable_batch(elements));
  }

  int64_t size() const override { return size_; }
  bool has_labels() const override { return !labels_.empty(); }
  bool whole_feeds() const override { return whole_feeds_; }
  int64_t batch_size() const override { return batch_size_; }

  Batch read(std::span<const int64_t> samples, ThreadPool& /*pool*/) const override {
    Batch batch{.count = std::ssize(samples)};
    for (int64_t begin = 0; begin < batch.count;) {
      const Shard& shard = shard_of(samples[begin]);
      std::vector<int64_t> rows;
      for (const int64_t sample : samples.subspan(begin)) {
        if (&shard_of(sample) != &shard) break;
        rows.push_back(sample - shard.first);
        if (has_labels()) batch.labels.push_back(labels_[sample]);
      }
      read_rows(shard, rows, begin, batch);
      begin += std::ssize(rows);
    }
    if (!whole_feeds_) {
      for (Tensor& input : batch.inputs) repeat_last_row(input, batch.count);
    }
    return batch;
  }

 private:
  struct Shard {
    std::filesystem::path path;
    int64_t first;
    int64_t count;
    /// Empty for a file that is not kept open.
    std::vector<StoredArray> arrays;
  };

  /// Finds how many rows each call must have, from the inputs that take rows.
  void choose_rows(const FittedArrays& fitted) {
    whole_feeds_ = fitted.whole_feeds;
    if (whole_feeds_) fixed_rows_ = 1;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (holds_feeds(fitted.arrays[i], inputs_[i])) continue;
      const std::optional<int64_t> rows = fixed_batch(inputs_[i]);
      if (rows && fixed_rows_ && rows != fixed_rows_) {
        bad_input(
            "{}, so its first axis does not count samples as the others' does; give its array one "
            "more axis, with a whole feed per entry",
            describe_input(inputs_[i]));
      }
      if (rows) fixed_rows_ = rows;
    }
  }

  void add_shard(const std::filesystem::path& path, FittedArrays fitted, bool alone) {
    if (!shards_.empty() && fitted.labels.empty() == has_labels()) {
      bad_input("only one of {} and {} has labels; give them in every file or in none",
                shards_[0].path.string(), path.string());
    }
    if (fitted.whole_feeds != whole_feeds_) {
      bad_input("only one of {} and {} holds whole feeds; give every file the same number of axes",
                shards_[0].path.string(), path.string());
    }
    if (!alone && fitted.count <= kFewSamples) fitted.arrays.clear();
    shards_.push_back({path, size_, fitted.count, std::move(fitted.arrays)});
    labels_.insert(labels_.end(), fitted.labels.begin(), fitted.labels.end());
    size_ += fitted.count;
  }

  const Shard& shard_of(int64_t sample) const {
    if (sample < 0 || sample >= size_) fail("there is no sample {} among {}", sample, size_);
    return *std::partition_point(shards_.begin(), shards_.end(), [&](const Shard& shard) {
      return shard.first + shard.count <= sample;
    });
  }

  std::vector<StoredArray> arrays_of(const Shard& shard) const {
    if (!shard.arrays.empty()) return shard.arrays;
    FittedArrays fitted = fit_arrays(shard.path, inputs_);
    if (fitted.count != shard.count) bad_input("{} changed while it was read", shard.path.string());
    return std::move(fitted.arrays);
  }

  /// Reads rows of one file into the batch, from its row `begin` on.
  void read_rows(const Shard& shard, std::span<const int64_t> rows, int64_t begin,
                 Batch& batch) const {
    const std::vector<StoredArray> arrays = arrays_of(shard);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const StoredArray& array = arrays[i];
      Shape shape = sample_shape(array);
      shape.insert(shape.begin(), fixed_rows_.value_or(batch.count));
      if (begin == 0) batch.inputs.emplace_back(inputs_[i].type.dtype, shape);
      if (batch.inputs[i].shape() != shape) fail("the samples of a batch differ in shape");

      Tensor target = batch.inputs[i].rows(begin, begin + std::ssize(rows));
      Tensor stored = array.dtype == target.dtype() ? target : Tensor(array.dtype, target.shape());
      array.copy_rows(rows, stored.data());
      for (int64_t row = 0; row < std::ssize(rows); ++row) {
        Tensor sample = target.rows(row, row + 1);
        with_context(
            fmt::format("{}: sample {} of '{}'", shard.path.string(), rows[row], inputs_[i].name),
            [&] { convert_sample(stored.rows(row, row + 1), sample); });
      }
      if (holds_feeds(array, inputs_[i])) batch.inputs[i] = target.reshaped(sample_shape(array));
    }
  }

  std::vector<Port> inputs_;
  std::vector<Shard> shards_;
  std::vector<int64_t> labels_;
  int64_t size_ = 0;
  int64_t batch_size_ = 1;
  std::optional<int64_t> fixed_rows_;
  bool whole_feeds_ = false;
};

}  // namespace

std::shared_ptr<const Dataset> open_arrays(std::span<const std::filesystem::path> files,
                                           std::span<const Port> inputs) {
  return std::make_shared<ArrayDataset>(
      files, inputs, [&](const std::filesystem::path& path) { return fit_arrays(path, inputs); });
}

std::shared_ptr<const Dataset> open_fitted(const std::filesystem::path& path, FittedArrays fitted,
                                           std::span<const Port> inputs) {
  return std::make_shared<ArrayDataset>(
      std::span(&path, 1), inputs, [&](const std::filesystem::path&) { return std::move(fitted); });
}

}  // namespace bitfold
