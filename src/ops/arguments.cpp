#include "ops/arguments.h"

#include <numeric>

namespace bitfold {

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) bad_input("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

std::vector<int64_t> resolve_axes(std::vector<int64_t> axes, int64_t rank) {
  std::vector<bool> is_seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (is_seen[axis]) bad_input("axis {} is given twice", axis);
    is_seen[axis] = true;
  }
  return axes;
}

std::vector<bool> axis_mask(const std::vector<int64_t>& axes, int64_t rank) {
  std::vector<bool> mask(rank);
  for (const int64_t axis : resolve_axes(axes, rank)) mask[axis] = true;
  return mask;
}

std::vector<int64_t> first_axes(int64_t count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<int64_t> inverse_permutation(const std::vector<int64_t>& perm) {
  std::vector<int64_t> inverse(perm.size());
  for (int64_t axis = 0; axis < std::ssize(perm); ++axis) inverse.at(perm[axis]) = axis;
  return inverse;
}

std::optional<Dims> list_entries(const Site& site, size_t index) {
  constexpr int64_t kLongestList = 1 << 16;
  const ValueType& type = site.type(index);
  const Dims& dims = site.dims(index);
  if ((type.dtype != DType::kInt64 && type.dtype != DType::kInt32) || dims.size() > 1) {
    bad_input("input '{}' must be a list of integers, not {}{}", site.node.input(index),
              name_of(type.dtype), dims_text(dims));
  }
  if (type.elements) return type.elements;
  const Dim length = product_of(dims);
  if (!length.is_number()) return std::nullopt;
  if (length.value() > kLongestList) {
    bad_input("input '{}' has {} entries; the limit is {}", site.node.input(index), length.value(),
              kLongestList);
  }
  if (site.inputs[index].constant == nullptr) return Dims(length.value());
  const std::vector<int64_t> values = site.constant(index).to_vector<int64_t>();
  return Dims(values.begin(), values.end());
}

Dim single_entry(const Site& site, size_t index, const Dim& fallback) {
  if (!site.has(index)) return fallback;
  const Dims entries = list_entries(site, index).value_or(Dims(1));
  if (entries.size() != 1) bad_input("input '{}' must be one value", site.node.input(index));
  return entries[0];
}

std::optional<std::vector<int64_t>> list_numbers(const Site& site, size_t index) {
  const std::optional<Dims> entries = list_entries(site, index);
  return entries ? numbers_of(*entries) : std::nullopt;
}

void expect_indices(const Site& site, size_t index) {
  if (site.dtype(index) != DType::kInt64 && site.dtype(index) != DType::kInt32) {
    bad_input("indices must be int64 or int32, not {}", name_of(site.dtype(index)));
  }
}

void expect_dtype(const Site& site, size_t index, DType dtype) {
  if (site.dtype(index) != dtype) {
    bad_input("input '{}' must be {}, not {}", site.node.input(index), name_of(dtype),
              name_of(site.dtype(index)));
  }
}

const Dims& dims_of_rank(const Site& site, size_t index, size_t rank) {
  if (site.dims(index).size() != rank) {
    bad_input("input '{}' must have {} axes, but has shape {}", site.node.input(index), rank,
              dims_text(site.dims(index)));
  }
  return site.dims(index);
}

void expect_float_first(const Site& site) {
  if (site.dtype(0) != DType::kFloat32) {
    bad_input("computes on float32 values, not {}; export the model in float32",
              name_of(site.dtype(0)));
  }
}

void expect_all_float(const Site& site) {
  expect_float_first(site);
  for (size_t i = 1; i < site.inputs.size(); ++i) expect_type_of_first(site, i);
}

void expect_type_of_first(const Site& site, size_t index) {
  if (site.has(index) && site.dtype(index) != site.dtype(0)) {
    bad_input("input '{}' is {}, but '{}' is {}", site.node.input(index),
              name_of(site.dtype(index)), site.node.input(0), name_of(site.dtype(0)));
  }
}

void expect_scalar_like_first(const Site& site, size_t index) {
  expect_type_of_first(site, index);
  if (site.has(index) && conflict(product_of(site.dims(index)), 1)) {
    bad_input("input '{}' must be one value, but has shape {}", site.node.input(index),
              dims_text(site.dims(index)));
  }
}

AroundAxis around_axis(const Shape& shape, int64_t axis) {
  const std::span<const int64_t> sizes(shape);
  axis = resolve_axis(axis, std::ssize(shape));
  return {element_count(sizes.first(axis)), sizes[axis], element_count(sizes.subspan(axis + 1))};
}

}  // namespace bitfold
