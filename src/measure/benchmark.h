#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "measure/latency.h"

namespace bitfold {

struct BenchmarkOptions {
  InputSizes sizes;
  /// If set, it gives the inputs to time, in place of seeded ones of those sizes.
  std::function<std::vector<Tensor>(const Model&)> inputs;
  TimeAllowance allowance;
  /// Whether to time each step too, which takes half as long again.
  bool layers = true;
};

struct TimedStep {
  StepInfo step;
  double median_ms = 0;
  /// Of its weights, inputs and outputs.
  int64_t bytes = 0;
  /// The least time that all the threads need for its products or for its bytes, whichever is
  /// more, in percent of the time it took. Absent for a step that multiplies floats.
  std::optional<double> share_of_limit;
  /// "compute" or "memory", where there is a share.
  std::optional<std::string> limit;
};

struct Benchmark {
  /// With the sizes that were timed.
  std::vector<Port> inputs;
  Latency latency;
  /// To read the file, lower the graph, plan its memory and pack its weights.
  double load_ms = 0;
  int64_t peak_rss_bytes = 0;
  std::string isa;
  int threads = 0;
  /// Of one call.
  int64_t macs = 0;
  /// Of one core, in billions of multiply-accumulates a second.
  double int8_peak_gmacs = 0;
  std::vector<TimedStep> layers;
};

/// Loads a model and times it.
Benchmark benchmark(const std::filesystem::path& path, const BenchmarkOptions& options,
                    ThreadPool& pool);

}  // namespace bitfold
