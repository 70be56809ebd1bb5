// What a model may ask for. Each limit is far above what real models need, and keeps a file from a
// stranger from exhausting the stack, the memory or the user's patience.
#pragma once

#include <cstdint>

namespace bitfold {

/// Subgraphs and calls of functions, within one another.
inline constexpr int kMostNesting = 32;
/// With each function's nodes counted at each call.
inline constexpr int64_t kMostNodes = 500'000;
/// Of all loops together, in one call of a model.
inline constexpr int64_t kMostIterations = 1'000'000;

}  // namespace bitfold
