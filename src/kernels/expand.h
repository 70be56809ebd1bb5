// Weights of fewer bits than their kernel multiplies stay packed in memory, and a thread expands
// one panel at a time into its scratch.
//
// Labels lie in units of 512, as bit planes that a vector takes apart with shifts alone. A label is
// cut into fields of 8, 4, 2 or 1 bits, widest and lowest first. The plane of a field of p bits is
// p lines of 64 bytes, and label `64 j + i` is in byte i of line `j p / 8`, at bit `j p % 8`.
// Half-precision weights are just a row of 16-bit values.
#pragma once

#include <cstdint>

namespace bitfold {

inline constexpr int64_t kLabelLine = 64;
inline constexpr int64_t kLabelUnit = 8 * kLabelLine;

/// Fills `panel`, rounded up to whole units, with `(table[label] - zero) * factor`. All of these
/// have the kernel's type of weight.
struct ExpandCall {
  const uint8_t* labels;
  int bits;
  /// 256 entries.
  const void* table;
  int64_t steps;
  int64_t step_elements;
  /// A step's worth of each for every group; null for none. Groups start anew with each tap.
  const void* zeros;
  const void* factors;
  int64_t tap_steps;
  int64_t group_steps;
  /// If not null, `table` holds these integers, which are quicker to look up.
  const int8_t* small_table;
  void* panel;
};

}  // namespace bitfold
