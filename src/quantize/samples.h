#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/dataset.h"
#include "quantize/options.h"

namespace bitfold {

/// With fewer labelled samples than this, accuracy is too coarse to be the default budget.
inline constexpr int64_t kSamplesForAccuracy = 1000;

/// Two sets with no sample in common. Either may be null.
struct SampleSplit {
  std::shared_ptr<const Dataset> calibration;
  std::shared_ptr<const Dataset> held_out;
  /// Says what was done about samples that both sources have.
  std::optional<std::string> warning;
};

/// Without `eval`, holds a seeded choice out of `data`. Either may be null.
SampleSplit split_samples(const std::shared_ptr<const Dataset>& data,
                          std::shared_ptr<const Dataset> eval, const QuantizeOptions& options,
                          ThreadPool& pool);

/// At most `count` samples, at even distances.
std::shared_ptr<const Dataset> spread_samples(const std::shared_ptr<const Dataset>& data,
                                              int64_t count);

}  // namespace bitfold
