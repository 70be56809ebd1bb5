#include "quantize/samples.h"

#include <algorithm>
#include <unordered_set>

#include "data/fingerprints.h"
#include "ops/arguments.h"

namespace bitfold {
namespace {

constexpr int64_t kMostSteering = 256;

/// The samples that stand in a stretch of `order`, in the order of the data.
std::shared_ptr<const Dataset> take_samples(const std::shared_ptr<const Dataset>& data,
                                            const std::vector<int64_t>& order, int64_t first,
                                            int64_t count) {
  std::vector<int64_t> samples(order.begin() + first, order.begin() + first + count);
  std::sort(samples.begin(), samples.end());
  return subset(data, std::move(samples));
}

/// A quarter, or enough to judge accuracy by if that leaves plenty to calibrate on.
int64_t held_out_count(const Dataset& data) {
  constexpr int64_t kPlenty = 200;
  constexpr int64_t kMost = 5000;
  const bool judges_accuracy = data.has_labels() && data.size() >= kSamplesForAccuracy + kPlenty;
  return std::clamp<int64_t>(data.size() / 4, judges_accuracy ? kSamplesForAccuracy : 1, kMost);
}

/// Leaves common samples out of a set that can spare them. False if neither can.
bool separate(SampleSplit& split, ThreadPool& pool) {
  const std::vector<size_t> calibrating = fingerprints(*split.calibration, pool);
  const std::vector<size_t> verifying = fingerprints(*split.held_out, pool);
  split.spare = subset(split.spare, unmatched(fingerprints(*split.spare, pool), verifying));
  const auto leaves_out = [&](std::shared_ptr<const Dataset>& data, std::vector<int64_t> kept,
                              std::string_view use) {
    const int64_t common = data->size() - std::ssize(kept);
    if (common > std::ssize(kept)) return false;
    if (common == 0) return true;
    split.warning = fmt::format(
        "--data and --eval have samples in common, so {} were left out of the {}", common, use);
    data = subset(data, std::move(kept));
    return true;
  };
  return leaves_out(split.calibration, unmatched(calibrating, verifying), "calibration") ||
         leaves_out(split.held_out, unmatched(verifying, calibrating), "verification");
}

/// States drift only over consecutive frames, so a run at the end verifies and the one before it
/// steers.
SampleSplit choose_frames(const std::shared_ptr<const Dataset>& data,
                          const std::shared_ptr<const Dataset>& eval,
                          const QuantizeOptions& options) {
  const std::vector<int64_t> frames = first_axes(data->size());
  const int64_t held = eval ? 0 : held_out_count(*data);
  const int64_t steering = std::min((data->size() - held) / 5, kMostSteering);
  const int64_t rest = data->size() - held - steering;
  return {take_samples(data, shuffled_indices(rest, options.seed), 0,
                       std::min(rest, options.calibration_samples)),
          eval ? eval : take_samples(data, frames, rest + steering, held),
          take_samples(data, frames, rest, steering), !eval};
}

SampleSplit choose_samples(const std::shared_ptr<const Dataset>& data,
                           const std::shared_ptr<const Dataset>& eval,
                           const QuantizeOptions& options) {
  if (data->size() < (eval ? 1 : 2)) {
    bad_input(
        "--data has too few samples ({}) to both calibrate and verify; give more, or others as "
        "--eval",
        data->size());
  }
  if (!data->states().empty()) return choose_frames(data, eval, options);
  const std::vector<int64_t> order = shuffled_indices(data->size(), options.seed);
  const int64_t held = eval ? 0 : held_out_count(*data);
  const int64_t used = held + std::min(data->size() - held, options.calibration_samples);
  return {take_samples(data, order, held, used - held),
          eval ? eval : take_samples(data, order, 0, held),
          take_samples(data, order, used, std::min(data->size() - used, kMostSteering)), !eval};
}

}  // namespace

SampleSplit split_samples(const std::shared_ptr<const Dataset>& data,
                          std::shared_ptr<const Dataset> eval, const QuantizeOptions& options,
                          ThreadPool& pool) {
  if (!data) return {nullptr, std::move(eval)};
  if (options.calibration_samples < 1) bad_input("calibration needs at least one sample");
  SampleSplit split = choose_samples(data, eval, options);
  if (!eval || separate(split, pool)) return split;
  split = choose_samples(data, nullptr, options);
  split.warning =
      "--eval is the same as --data, or mostly so; some samples were held out to verify on";
  return split;
}

SearchSamples split_for_search(const SampleSplit& samples, uint64_t seed) {
  const std::shared_ptr<const Dataset>& data = samples.calibration;
  const int64_t count = std::clamp<int64_t>(data->size() / 5, 1, kMostSteering);
  if (samples.spare->size() >= count) return {data, samples.spare};
  if (data->size() == 1) return {data, data};
  const std::vector<int64_t> order = shuffled_indices(data->size(), seed);
  return {take_samples(data, order, count, data->size() - count),
          take_samples(data, order, 0, count)};
}

std::shared_ptr<const Dataset> samples_to_train_on(const std::shared_ptr<const Dataset>& data,
                                                   const SampleSplit& split,
                                                   const Dataset& steering, ThreadPool& pool) {
  std::unordered_set<int64_t> taken;
  for (const Dataset* part :
       {&steering, split.held_out_of_data ? split.held_out.get() : &steering}) {
    for (int64_t i = 0; i < part->size(); ++i) taken.insert(part->origin(i));
  }
  std::vector<int64_t> left =
      split.held_out_of_data
          ? first_axes(data->size())
          : unmatched(fingerprints(*data, pool), fingerprints(*split.held_out, pool));
  std::erase_if(left, [&](int64_t sample) { return taken.contains(data->origin(sample)); });
  if (left.empty()) bad_input("--data has no samples left to train on; give more");
  return subset(data, std::move(left));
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
