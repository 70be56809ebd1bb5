#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "train/options.h"

namespace bitfold {

/// kAuto chooses for each layer; the others pin one scheme for all.
enum class Scheme { kAuto, kStatic, kDynamic, kWeightOnly, kKMeans, kFp16 };

/// What shares a weight scale. A group is some neighbouring inputs of one output channel.
enum class Granularity { kTensor, kChannel, kGroup };

/// How weights get their codes. GPTQ lets each weight make up for the errors of others. AWQ first
/// enlarges the weights whose inputs are large. Both need data.
enum class Rounding { kNearest, kGptq, kAwq, kAwqGptq };

constexpr bool uses_gptq(Rounding rounding) {
  return rounding == Rounding::kGptq || rounding == Rounding::kAwqGptq;
}

constexpr bool uses_awq(Rounding rounding) {
  return rounding == Rounding::kAwq || rounding == Rounding::kAwqGptq;
}

/// What Scheme::kAuto minimises inside the budget.
enum class Goal { kSpeed, kSize };

/// The runtime that the file should suit. Each file is correct in both.
enum class Target { kCpu, kOnnxRuntime };

/// kAuto lets the search for speed use Winograd's algorithm.
enum class Algorithm { kAuto, kDirect };

/// How the range of an activation is chosen from its histogram.
enum class Calibrator { kMinMax, kPercentile, kKl, kMse };

/// What a quantized model may lose. Each limit that is present must hold.
struct Budget {
  /// In points of accuracy.
  std::optional<double> max_drop;
  /// For each output, and each part of a concatenated one.
  std::optional<double> min_sqnr_db;
};

struct Pruning {
  /// Of the weights, to remove. If absent, the most that fits the budget.
  std::optional<double> share;
};

struct Stage;

/// quantize() rejects values that are out of range or contradict each other.
struct QuantizeOptions {
  Scheme scheme = Scheme::kAuto;
  /// Of each weight: 1 to 8. These four are pinned if they are present.
  std::optional<int> bits;
  /// 4 to 8, 16, or 32 for float.
  std::optional<int> act_bits;
  std::optional<Granularity> granularity;
  /// Implies Granularity::kGroup.
  std::optional<int64_t> group_size;
  /// A zero point for linear weights.
  bool affine = false;
  Goal goal = Goal::kSpeed;
  Target target = Target::kCpu;
  Algorithm algorithm = Algorithm::kAuto;
  /// If absent, the best that the data allows.
  std::optional<Rounding> rounding;
  Calibrator calibrator = Calibrator::kMse;
  /// With neither limit: 0.5 points given 1,000 labelled held-out samples, else 20 dB.
  Budget budget;
  /// Measure, and return the result however bad it is.
  bool no_budget = false;
  /// The most epochs to train for, if the budget calls for any. With `no_budget`, all are run.
  int64_t epochs = 0;
  TrainOptions training;
  std::optional<Pruning> pruning;
  /// Hears of each stage as it ends, if there may be several.
  std::function<void(const Stage&)> on_stage;
  /// The batch size that algorithms are chosen for, and at which latency is measured.
  int64_t batch = 1;
  /// The most samples to calibrate on.
  int64_t calibration_samples = 1024;
  /// Chooses the samples that are held out, and those that calibrate.
  uint64_t seed = 0;
  /// How long to time each of the two models; 0 for not at all.
  double timing_seconds = 0.5;
};

}  // namespace bitfold
