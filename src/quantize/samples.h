#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/dataset.h"
#include "quantize/options.h"

namespace bitfold {

/// With fewer labelled samples than this, accuracy is too coarse to be the default budget.
inline constexpr int64_t kSamplesForAccuracy = 1000;

/// Sets with no sample in common. Each may be null.
struct SampleSplit {
  std::shared_ptr<const Dataset> calibration;
  std::shared_ptr<const Dataset> held_out;
  /// Some of the data that neither needs.
  std::shared_ptr<const Dataset> spare;
  bool held_out_of_data = false;
  /// Says what was done about samples that both sources have.
  std::optional<std::string> warning;
};

/// Without `eval`, holds a seeded choice out of `data`. Either may be null.
SampleSplit split_samples(const std::shared_ptr<const Dataset>& data,
                          std::shared_ptr<const Dataset> eval, const QuantizeOptions& options,
                          ThreadPool& pool);

struct SearchSamples {
  std::shared_ptr<const Dataset> calibration;
  std::shared_ptr<const Dataset> steering;
};

/// The spare samples steer if there are enough, and otherwise a fifth of the calibration's. Only a
/// lone sample has to do both.
SearchSamples split_for_search(const SampleSplit& samples, uint64_t seed);

/// All of `data` but the samples of its split that verify and steer. Rejects data that has no more.
std::shared_ptr<const Dataset> samples_to_train_on(const std::shared_ptr<const Dataset>& data,
                                                   const SampleSplit& split,
                                                   const Dataset& steering, ThreadPool& pool);

/// At most `count` samples, at even distances.
std::shared_ptr<const Dataset> spread_samples(const std::shared_ptr<const Dataset>& data,
                                              int64_t count);

}  // namespace bitfold
