// Operators that pick elements: Slice, Gather and Trilu.
#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

/// The positions that a Slice takes along one axis.
struct SliceRange {
  Dim count;
  /// These two hold if all that the range was made from are numbers.
  int64_t start = 0;
  int64_t step = 1;
};

SliceRange slice_range(const Dim& size, const Dim& first, const Dim& last, const Dim& stride) {
  if (stride == 0) bad_input("a step is 0");
  if (!size.is_number() || !first.is_number() || !last.is_number() || !stride.is_number()) {
    // Exporters write a billion or more for "to the end".
    constexpr int64_t kEndless = 1'000'000'000;
    const bool reaches_end = last == size || (last.is_number() && last.value() >= kEndless);
    return {first == 0 && stride == 1 && reaches_end ? size : Dim()};
  }
  const int64_t length = size.value();
  const int64_t step = stride.value();
  if (length == 0) return {0};
  const auto position = [&](const Dim& index, int64_t least) {
    const int64_t value = index.value() < 0 ? index.value() + length : index.value();
    return std::clamp(value, least, step > 0 ? length : length - 1);
  };
  const int64_t start = position(first, 0);
  const int64_t span = position(last, step > 0 ? 0 : -1) - start;
  if (step > 0 ? span <= 0 : span >= 0) return {0};
  const int64_t count = (step > 0 ? span - 1 : span + 1) / step + 1;
  return {count, start, count == 1 ? 1 : step};
}

/// One for each axis of the input.
std::vector<SliceRange> slice_ranges(const Site& site) {
  const Dims& dims = site.dims(0);
  std::vector<SliceRange> ranges(dims.size());
  const std::optional<Dims> starts = list_entries(site, 1);
  const std::optional<Dims> ends = list_entries(site, 2);
  if (!starts || !ends) return ranges;
  const size_t count = starts->size();
  const auto axes = site.has(3) ? list_numbers(site, 3) : first_axes(std::ssize(*starts));
  const std::optional<Dims> steps = site.has(4) ? list_entries(site, 4) : Dims(count, 1);
  if (!axes || !steps) return ranges;
  if (ends->size() != count || axes->size() != count || steps->size() != count) {
    bad_input("starts, ends, axes and steps differ in length");
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) ranges[axis].count = dims[axis];
  size_t i = 0;
  for (const int64_t axis : resolve_axes(*axes, std::ssize(dims))) {
    ranges[axis] = slice_range(dims[axis], (*starts)[i], (*ends)[i], (*steps)[i]);
    ++i;
  }
  return ranges;
}

std::vector<ValueType> infer_slice(const Site& site) {
  const std::vector<SliceRange> ranges = slice_ranges(site);
  Dims dims;
  for (const SliceRange& range : ranges) dims.push_back(range.count);
  ValueType type{site.dtype(0), std::move(dims)};
  const std::optional<Dims>& elements = site.type(0).elements;
  if (elements && ranges.size() == 1 && ranges[0].count.is_number()) {
    Dims& taken = type.elements.emplace();
    for (int64_t i = 0; i < ranges[0].count.value(); ++i) {
      taken.push_back((*elements)[ranges[0].start + i * ranges[0].step]);
    }
  }
  return {type};
}

Step bind_slice(const Binding& binding) {
  const std::vector<SliceRange> ranges = slice_ranges(binding);
  const int bytes = addressable_bytes(binding.dtype(0));
  Shape strides = dense_strides(binding.shape(0));
  int64_t offset = 0;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    offset += ranges[axis].start * strides[axis] * bytes;
    strides[axis] *= ranges[axis].step;
  }
  const Shape shape = binding.output_shape();
  if (offset == 0 && shape == binding.shape(0)) return {};
  return {[=, loop = StridedLoop(shape, strides, dense_strides(shape))](const Call& call) {
    copy_strided(loop, bytes, call.input<std::byte>(0) + offset, call.outputs[0], call.pool);
  }};
}

std::vector<ValueType> infer_gather(const Site& site) {
  expect_indices(site, 1);
  Dims dims = site.dims(0);
  const int64_t axis = resolve_axis(site.node.get<int64_t>("axis", 0), std::ssize(dims));
  dims.insert(dims.erase(dims.begin() + axis), site.dims(1).begin(), site.dims(1).end());
  ValueType type{site.dtype(0), std::move(dims)};
  const std::optional<Dims>& elements = site.type(0).elements;
  const std::optional<Dims>& indices = site.type(1).elements;
  if (elements && indices) {
    Dims& taken = type.elements.emplace();
    for (const Dim& index : *indices) {
      taken.push_back(index.is_number()
                          ? (*elements)[resolve_index(index.value(), std::ssize(*elements))]
                          : Dim());
    }
  }
  return {type};
}

template <class Index>
Step gather_step(const Binding& binding) {
  const AroundAxis x = around_axis(binding.shape(0), binding.node.get<int64_t>("axis", 0));
  const int64_t count = element_count(binding.shape(1));
  const int64_t row_bytes = x.inner * addressable_bytes(binding.dtype(0));
  // The first array is the data, without the indexed axis; the second is the indices.
  const StridedLoop rows({x.outer, count}, {x.size, 0}, {0, 1});
  const auto copy_rows = [=](const Call& call, StridedLoop::Offsets at, int64_t row, int64_t n) {
    for (const int64_t end = row + n; row < end; ++row) {
      const int64_t source = at.a + resolve_index(call.input<Index>(1)[at.b], x.size);
      copy_bytes(call.output<std::byte>() + row * row_bytes,
                 call.input<std::byte>(0) + source * row_bytes, row_bytes);
      at = {at.a + rows.inner().a_stride, at.b + rows.inner().b_stride};
    }
  };
  return {[=](const Call& call) {
    rows.for_each(
        call.pool, [&](auto... run) { copy_rows(call, run...); }, ceil_div(kTaskElements, x.inner));
  }};
}

/// A Gather of one constant index is a slice, which needs no check at each row.
Step single_gather_step(const Binding& binding, const Tensor& index) {
  const AroundAxis x = around_axis(binding.shape(0), binding.node.get<int64_t>("axis", 0));
  const int bytes = addressable_bytes(binding.dtype(0));
  const int64_t offset = resolve_index(index.to_vector<int64_t>()[0], x.size) * x.inner * bytes;
  if (x.size == 1) return {};
  const StridedLoop loop({x.outer, x.inner}, {x.size * x.inner, 1}, {x.inner, 1});
  return {[=](const Call& call) {
    copy_strided(loop, bytes, call.input<std::byte>(0) + offset, call.outputs[0], call.pool);
  }};
}

Step bind_gather(const Binding& binding) {
  const Tensor* indices = binding.inputs[1].constant;
  if (indices != nullptr && indices->size() == 1) return single_gather_step(binding, *indices);
  return binding.dtype(1) == DType::kInt64 ? gather_step<int64_t>(binding)
                                           : gather_step<int32_t>(binding);
}

std::vector<ValueType> infer_triangle(const Site& site) {
  if (site.dims(0).size() < 2) bad_input("shape {} holds no matrix", dims_text(site.dims(0)));
  single_entry(site, 1, 0);
  return {{site.dtype(0), site.dims(0)}};
}

Step bind_triangle(const Binding& binding) {
  const AroundAxis x = around_axis(binding.shape(0), -2);
  const int bytes = addressable_bytes(binding.dtype(0));
  const bool is_upper = binding.node.get<int64_t>("upper", 1) != 0;
  const int64_t diagonal =
      binding.has(1) ? std::clamp(binding.constant(1).to_vector<int64_t>()[0], -x.size, x.inner)
                     : 0;
  return {[=](const Call& call) {
    std::memcpy(call.outputs[0], call.inputs[0], x.outer * x.size * x.inner * bytes);
    for (int64_t row = 0; row < x.outer * x.size; ++row) {
      const int64_t edge =
          std::clamp<int64_t>(row % x.size + diagonal + (is_upper ? 0 : 1), 0, x.inner);
      std::memset(call.output<std::byte>() + (row * x.inner + (is_upper ? 0 : edge)) * bytes, 0,
                  (is_upper ? edge : x.inner - edge) * bytes);
    }
  }};
}

}  // namespace

std::span<const Operator> indexing_operators() {
  static constexpr std::array kOperators{
      Operator{"Slice", infer_slice, bind_slice},
      Operator{"Trilu", infer_triangle, bind_triangle},
      Operator{"Gather", infer_gather, bind_gather},
  };
  return kOperators;
}

}  // namespace bitfold
