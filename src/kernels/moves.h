// Loops that move short stretches of bytes, such as the channels of each pixel.
#pragma once

#include <cstdint>

namespace bitfold {

inline constexpr int64_t kPickOutputs = 64;
inline constexpr int64_t kPickReach = 256;

/// In each row, `y[output + i] = x[input + indices[i]]`. All of the reach must be readable.
struct BytePick {
  int64_t input;
  int64_t output;
  int64_t count;
  uint8_t indices[kPickOutputs];
};

}  // namespace bitfold
