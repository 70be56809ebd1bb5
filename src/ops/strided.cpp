#include "ops/strided.h"

#include <cstring>

namespace bitfold {
namespace {

/// One run of a copy. A memcpy of a fixed size is one move, and is right for every element type.
template <int kBytes>
void copy_run_of(const std::byte* x, int64_t x_stride, std::byte* y, int64_t y_stride,
                 int64_t count) {
  if (x_stride == 1 && y_stride == 1) {
    std::memcpy(y, x, count * kBytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(y + i * y_stride * kBytes, x + i * x_stride * kBytes, kBytes);
  }
}

auto copy_run_for(int element_bytes) {
  if (element_bytes == 1) return copy_run_of<1>;
  if (element_bytes == 2) return copy_run_of<2>;
  return element_bytes == 4 ? copy_run_of<4> : copy_run_of<8>;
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
    copy_run_for(element_bytes)(bytes, 0, static_cast<std::byte*>(target), 1, count);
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
  const auto copy_run = copy_run_for(element_bytes);
  const StridedLoop::Axis inner = loop.inner();
  loop.for_each(pool, [&](StridedLoop::Offsets at, int64_t /*index*/, int64_t count) {
    copy_run(static_cast<const std::byte*>(x) + at.a * element_bytes, inner.a_stride,
             static_cast<std::byte*>(y) + at.b * element_bytes, inner.b_stride, count);
  });
}

}  // namespace bitfold
