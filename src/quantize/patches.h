#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "quantize/layer.h"
#include "runtime/session.h"

namespace bitfold {

/// Some of the vectors that a layer's rows are multiplied with: the input under a convolution's
/// window, padding included, or the rows of a matrix. It points into the observed value.
class Patches {
 public:
  /// Takes all that `input` has, or if there are more than `most`, a random choice of so many.
  Patches(const Layer& layer, const Observation& input, int64_t most, std::mt19937_64& random);

  int64_t count() const { return std::ssize(offsets_) / taps_; }

  /// Writes the elements of one patch from `first` on. They run through the taps of each input
  /// channel, as weights do.
  void gather(int64_t patch, int64_t first, std::span<float> elements) const;

 private:
  static constexpr int64_t kPadding = -1;

  void place_windows(const Layer& layer, const Observation& input, int64_t most,
                     std::mt19937_64& random);
  void place_rows(const Layer& layer, const Observation& input, int64_t most,
                  std::mt19937_64& random);

  const float* values_;
  int64_t taps_;
  int64_t channel_stride_ = 1;
  /// Where channel 0 lies, for each tap of each patch.
  std::vector<int64_t> offsets_;
};

}  // namespace bitfold
