#include "quantize/samples.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace bitfold {
namespace {

/// Unlike std::shuffle, it gives the same order with every standard library.
std::vector<int64_t> shuffled_indices(int64_t count, uint64_t seed) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::mt19937_64 random(seed);
  for (int64_t i = count - 1; i > 0; --i) std::swap(indices[i], indices[random() % (i + 1)]);
  return indices;
}

/// A quarter, or enough to judge accuracy by if that leaves plenty to calibrate on.
int64_t held_out_count(const Dataset& data) {
  constexpr int64_t kPlenty = 200;
  constexpr int64_t kMost = 5000;
  const bool judges_accuracy = data.has_labels() && data.size() >= kSamplesForAccuracy + kPlenty;
  return std::clamp<int64_t>(data.size() / 4, judges_accuracy ? kSamplesForAccuracy : 1, kMost);
}

}  // namespace

SampleSplit split_samples(const std::shared_ptr<const Dataset>& data,
                          std::shared_ptr<const Dataset> eval, const QuantizeOptions& options) {
  if (!data) return {nullptr, std::move(eval)};
  if (options.calibration_samples < 1) bad_input("calibration needs at least one sample");
  if (data->size() < (eval ? 1 : 2)) {
    bad_input("--data has too few samples ({}) to both calibrate and verify; give more, or --eval",
              data->size());
  }
  const std::vector<int64_t> order = shuffled_indices(data->size(), options.seed);
  const auto take = [&](int64_t first, int64_t count) {
    std::vector<int64_t> samples(order.begin() + first, order.begin() + first + count);
    std::sort(samples.begin(), samples.end());
    return subset(data, std::move(samples));
  };
  const int64_t held = eval ? 0 : held_out_count(*data);
  return {take(held, std::min(data->size() - held, options.calibration_samples)),
          eval ? std::move(eval) : take(0, held)};
}

std::shared_ptr<const Dataset> spread_samples(const std::shared_ptr<const Dataset>& data,
                                              int64_t count) {
  std::vector<int64_t> samples(std::min(count, data->size()));
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    samples[i] = i * data->size() / std::ssize(samples);
  }
  return subset(data, std::move(samples));
}

}  // namespace bitfold
