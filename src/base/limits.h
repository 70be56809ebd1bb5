// What a model may ask for. Each limit is far above what real models need, and keeps a file from a
// stranger from exhausting the stack, the memory or the user's patience.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bitfold {

/// Subgraphs and calls of functions, within one another.
inline constexpr int kMostNesting = 32;
/// With each function's nodes counted at each call.
inline constexpr int64_t kMostNodes = 500'000;
/// Of all loops together, in one call of a model.
inline constexpr int64_t kMostIterations = 1'000'000;
/// Of the names and attributes of those nodes.
inline constexpr int64_t kMostNodeBytes = int64_t{256} << 20;

/// Of any one tensor.
inline constexpr size_t kMostAxes = 32;
inline constexpr int64_t kMostElements = int64_t{1} << 32;

/// What may be computed from constants and shapes before a model runs is this many bytes, and
/// kDerivedPerStoredByte more for each byte of its constants.
inline constexpr int64_t kMostDerivedBytes = int64_t{1} << 30;
inline constexpr int64_t kDerivedPerStoredByte = 4;
/// A layer packs its own copy of weights that it shares. Counted at each use, the constants may
/// take kMostDerivedBytes, and this many times their own size.
inline constexpr int64_t kMostSharing = 64;

}  // namespace bitfold
