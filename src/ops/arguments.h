// Checked readings of what a node is given: axes, lists of integers, and scalars.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/operator.h"

namespace bitfold {

/// In [0, rank); a negative axis counts from the end. Rejects one that is out of range.
int64_t resolve_axis(int64_t axis, int64_t rank);
/// Each resolved. Also rejects an axis that is given twice.
std::vector<int64_t> resolve_axes(std::vector<int64_t> axes, int64_t rank);
/// Whether each axis is among `axes`, which are resolved first.
std::vector<bool> axis_mask(const std::vector<int64_t>& axes, int64_t rank);
/// 0, 1, ... below `count`.
std::vector<int64_t> first_axes(int64_t count);
/// The permutation that undoes `perm`.
std::vector<int64_t> inverse_permutation(const std::vector<int64_t>& perm);

/// What is known of each entry of an input that is a list of integers, such as a shape. Absent if
/// not even the list's length is known.
std::optional<Dims> list_entries(const Site& site, size_t index);
/// What is known of an input that is one integer; `fallback` if it is left out.
Dim single_entry(const Site& site, size_t index, const Dim& fallback);
/// The entries, if all are known.
std::optional<std::vector<int64_t>> list_numbers(const Site& site, size_t index);

/// In [0, size); a negative index counts from the end. Rejects one that is out of range.
inline int64_t resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    bad_input("index {} is out of range for an axis of size {}", index, size);
  }
  return index < 0 ? index + size : index;
}

/// Rejects an input that is neither int64 nor int32.
void expect_indices(const Site& site, size_t index);
/// Rejects an input of another element type.
void expect_dtype(const Site& site, size_t index, DType dtype);
/// The sizes of an input. Rejects one of another rank.
const Dims& dims_of_rank(const Site& site, size_t index, size_t rank);
/// Rejects an input 0 that is not float32.
void expect_float_first(const Site& site);
/// Rejects any input that is not float32.
void expect_all_float(const Site& site);
/// Rejects an input, if present, whose element type differs from that of input 0.
void expect_type_of_first(const Site& site, size_t index);
/// Rejects an input, if present, that is not one value of input 0's element type.
void expect_scalar_like_first(const Site& site, size_t index);

/// A shape as three sizes: all before an axis, that axis, and all after it.
struct AroundAxis {
  int64_t outer;
  int64_t size;
  int64_t inner;
};
AroundAxis around_axis(const Shape& shape, int64_t axis);

}  // namespace bitfold
