#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "runtime/session.h"

namespace bitfold {

/// Sizes for the axes that a model leaves open.
struct InputSizes {
  /// For each open first axis; 1 if absent.
  std::optional<int64_t> batch;
  /// Whole shapes, by the name of the input.
  NameMap<Shape> shapes;
};

/// Inputs to time a model on: floats in [-1, 1), and integers that are valid as indices and masks.
/// Rejects sizes that the model contradicts, unknown names, and open axes that are given no size.
std::vector<Tensor> seeded_inputs(std::span<const Port> inputs, const InputSizes& sizes,
                                  uint64_t seed = 0);

/// How long to measure. Warming up takes a tenth as long again, and at least one call.
struct TimeAllowance {
  double seconds = 1;
  int64_t min_runs = 5;
  int64_t max_runs = 100'000;
};

/// The time of one call, from float input to float output.
struct Latency {
  double median_ms = 0;
  double min_ms = 0;
  double p90_ms = 0;
  int64_t runs = 0;
};

Latency measure_latency(Session& session, std::span<const Tensor> inputs,
                        const TimeAllowance& allowance = {});

/// The median seconds of each of `session.steps(inputs)`.
std::vector<double> median_step_seconds(Session& session, std::span<const Tensor> inputs,
                                        const TimeAllowance& allowance = {});

}  // namespace bitfold
