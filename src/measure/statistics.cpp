#include "measure/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace bitfold {

void ErrorSums::add(float expected, float actual) {
  double error = std::abs(double{expected} - actual);
  if (std::isfinite(error)) {
    signal += double{expected} * expected;
  } else if (expected == actual || (std::isnan(expected) && std::isnan(actual))) {
    return;
  } else {
    error = std::numeric_limits<double>::infinity();
  }
  noise += error * error;
  max_abs_error = std::max(max_abs_error, error);
}

void ErrorSums::add(std::span<const float> expected, std::span<const float> actual) {
  ErrorSums sums;  // A local stays in registers.
  for (size_t i = 0; i < expected.size(); ++i) sums.add(expected[i], actual[i]);
  add(sums);
}

void ErrorSums::add(const ErrorSums& other) {
  signal += other.signal;
  noise += other.noise;
  max_abs_error = std::max(max_abs_error, other.max_abs_error);
}

double ErrorSums::sqnr_db() const {
  if (noise == 0) return kMaxSqnrDb;
  return std::clamp(10 * std::log10(signal / noise), -kMaxSqnrDb, kMaxSqnrDb);
}

// Agresti and Min's interval: half a sample joins each cell of the two-by-two table, so that a few
// samples on which the models never differ do not pass for certainty.
Interval paired_interval(int64_t lost, int64_t gained, int64_t samples) {
  constexpr double kNormalQuantile = 1.959964;
  const auto total = static_cast<double>(samples + 2);
  const double mean = static_cast<double>(lost - gained) / total;
  const double variance = static_cast<double>(lost + gained + 1) / total - mean * mean;
  const double margin = kNormalQuantile * std::sqrt(variance / total);
  return {100 * std::max(mean - margin, -1.0), 100 * std::min(mean + margin, 1.0)};
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace bitfold
