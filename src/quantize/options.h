#pragma once

#include <cstdint>
#include <optional>

namespace bitfold {

/// kAuto is kStatic where there is data, and kWeightOnly where there is none.
enum class Scheme { kAuto, kStatic, kWeightOnly };

/// What shares a weight scale.
enum class Granularity { kTensor, kChannel };

/// How weights get their codes. kGptq lets each weight make up for the errors of others, and
/// needs data.
enum class Rounding { kNearest, kGptq };

/// How the range of an activation is chosen from its histogram.
enum class Calibrator { kMinMax, kPercentile, kKl, kMse };

/// What a quantized model may lose. Each limit that is present must hold.
struct Budget {
  /// In points of accuracy.
  std::optional<double> max_drop;
  /// For each output, and each part of a concatenated one.
  std::optional<double> min_sqnr_db;
};

/// quantize() rejects values that are out of range or contradict each other.
struct QuantizeOptions {
  Scheme scheme = Scheme::kAuto;
  Granularity granularity = Granularity::kChannel;
  /// If absent, the best that the data allows.
  std::optional<Rounding> rounding;
  Calibrator calibrator = Calibrator::kMse;
  /// With neither limit: 0.5 points given 1,000 labelled held-out samples, else 20 dB.
  Budget budget;
  /// Measure, and return the result however bad it is.
  bool no_budget = false;
  /// The batch size at which latency is measured.
  int64_t batch = 1;
  /// The most samples to calibrate on.
  int64_t calibration_samples = 1024;
  /// Chooses the samples that are held out, and those that calibrate.
  uint64_t seed = 0;
  /// How long to time each of the two models; 0 for not at all.
  double timing_seconds = 0.5;
};

}  // namespace bitfold
