// What a model file holds, and how the runtime would run it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "measure/latency.h"

namespace bitfold {

/// A node of the file that has weights, or that the runtime gives a step of its own.
struct InspectedLayer {
  std::string name;
  std::string op;
  /// The weights and biases that no earlier layer has.
  int64_t parameters = 0;
  /// What they take in the file, with their scales and zero points.
  int64_t bytes = 0;
  /// Of its largest stored tensor.
  std::optional<int> weight_bits;
  /// Absent if it is folded into another layer, or if the model cannot be planned.
  std::optional<StepInfo> step;
};

struct Inspection {
  /// Of the file and its external data.
  int64_t bytes = 0;
  int64_t opset = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  NameMap<std::string> metadata;
  /// Weights and biases; not scales, zero points or BatchNorm's statistics.
  int64_t parameters = 0;
  /// Of one call. Absent if the model cannot be planned.
  std::optional<int64_t> macs;
  std::string isa;
  std::vector<InspectedLayer> layers;
  std::vector<std::string> problems;
};

/// Describes any model that can be read. What keeps it from running is among its problems.
Inspection inspect(const std::filesystem::path& path, const InputSizes& sizes, ThreadPool& pool);

}  // namespace bitfold
