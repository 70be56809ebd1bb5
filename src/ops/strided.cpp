#include "ops/strided.h"

#include <cstring>

namespace bitfold {
namespace {

/// One block of a copy. A memcpy of a fixed size is one move, and is right for every element type.
template <int kBytes>
void copy_plane_of(const std::byte* x, std::byte* y, StridedLoop::Axis rows,
                   StridedLoop::Axis columns) {
  const auto each_row = [&](const auto& copy) {
    for (int64_t row = 0; row < rows.size; ++row) {
      copy(x + row * rows.a_stride * kBytes, y + row * rows.b_stride * kBytes);
    }
  };
  // Strides that are known here let the compiler use vectors.
  const auto copy_with = [&](auto x_stride, auto y_stride) {
    each_row([&](const std::byte* __restrict from, std::byte* __restrict to) {
      for (int64_t i = 0; i < columns.size; ++i) {
        std::memcpy(to + i * y_stride * kBytes, from + i * x_stride * kBytes, kBytes);
      }
    });
  };
  constexpr std::integral_constant<int64_t, 1> kDense;
  if (columns.b_stride != 1) {
    copy_with(columns.a_stride, columns.b_stride);
  } else if (columns.a_stride == 1) {
    each_row(
        [&](const std::byte* from, std::byte* to) { copy_bytes(to, from, columns.size * kBytes); });
  } else if (columns.a_stride == 0) {
    copy_with(std::integral_constant<int64_t, 0>(), kDense);
  } else {
    copy_with(columns.a_stride, kDense);
  }
}

auto copy_plane_for(int element_bytes) {
  if (element_bytes == 1) return copy_plane_of<1>;
  if (element_bytes == 2) return copy_plane_of<2>;
  return element_bytes == 4 ? copy_plane_of<4> : copy_plane_of<8>;
}

std::vector<StridedLoop::Axis> zip_axes(const Shape& shape, const Shape& a, const Shape& b) {
  std::vector<StridedLoop::Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) axes.push_back({shape[i], a[i], b[i]});
  return axes;
}

}  // namespace

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t i = std::ssize(shape) - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

int addressable_bytes(DType dtype) {
  if (bits_of(dtype) < 8) bad_input("cannot move {} values; cast them to 8 bits", name_of(dtype));
  return bits_of(dtype) / 8;
}

void fill_elements(void* target, int64_t count, const void* value, int element_bytes) {
  const auto* bytes = static_cast<const std::byte*>(value);
  if (std::equal(bytes + 1, bytes + element_bytes, bytes)) {
    std::fill_n(static_cast<std::byte*>(target), count * element_bytes, bytes[0]);
  } else {
    copy_plane_for(element_bytes)(bytes, static_cast<std::byte*>(target), {1, 0, 0}, {count, 0, 1});
  }
}

StridedLoop::StridedLoop(const Shape& shape, const Shape& a_strides, const Shape& b_strides)
    : StridedLoop(zip_axes(shape, a_strides, b_strides)) {}

StridedLoop::StridedLoop(const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    size_ *= axis.size;
    if (axis.size == 1) continue;
    if (!axes_.empty() && axes_.back().a_stride == axis.size * axis.a_stride &&
        axes_.back().b_stride == axis.size * axis.b_stride) {
      axes_.back() = {axes_.back().size * axis.size, axis.a_stride, axis.b_stride};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1, 1});
}

StridedLoop::Offsets StridedLoop::offsets(int64_t index) const {
  Offsets offsets;
  for (auto axis = axes_.rbegin(); index != 0; ++axis) {
    const int64_t position = index % axis->size;
    index /= axis->size;
    offsets.a += position * axis->a_stride;
    offsets.b += position * axis->b_stride;
  }
  return offsets;
}

void copy_strided(const StridedLoop& loop, int element_bytes, const void* x, void* y,
                  ThreadPool& pool) {
  const auto copy_plane = copy_plane_for(element_bytes);
  loop.for_each_plane(pool, [&](StridedLoop::Offsets at, int64_t, int64_t rows, int64_t count) {
    StridedLoop::Axis outer{rows, loop.rows().a_stride, loop.rows().b_stride};
    StridedLoop::Axis inner{count, loop.inner().a_stride, loop.inner().b_stride};
    // A few scattered elements are not worth a loop of their own.
    if (count <= 4 && rows > count && inner.a_stride != 1) std::swap(outer, inner);
    copy_plane(static_cast<const std::byte*>(x) + at.a * element_bytes,
               static_cast<std::byte*>(y) + at.b * element_bytes, outer, inner);
  });
}

}  // namespace bitfold
