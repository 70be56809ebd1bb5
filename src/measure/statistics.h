#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace bitfold {

/// What an exact result scores.
inline constexpr double kMaxSqnrDb = 200;

/// Sums, over a stream of values, what their signal-to-quantization-noise ratio needs.
struct ErrorSums {
  double signal = 0;
  double noise = 0;
  double max_abs_error = 0;

  /// Equal infinities, or two NaNs, are no error. Any other value that is not finite is the worst.
  void add(float expected, float actual);
  void add(std::span<const float> expected, std::span<const float> actual);
  void add(const ErrorSums& other);
  /// Within [-kMaxSqnrDb, kMaxSqnrDb].
  double sqnr_db() const;
};

struct Interval {
  double low = 0;
  double high = 0;
};

/// The 95% interval, in points, of the drop in accuracy between two models that saw the same
/// `samples`, of which only the first got `lost` right and only the second `gained`.
Interval paired_interval(int64_t lost, int64_t gained, int64_t samples);

/// `values` must not be empty.
double median(std::vector<double> values);

}  // namespace bitfold
