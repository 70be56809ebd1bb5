// Walks over two arrays at once, each with its own strides. Broadcasting, slicing, joining and
// reducing are all such walks. Axes that are contiguous in both arrays are merged beforehand, so
// that the inner runs are as long as they can be.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "base/tensor.h"
#include "base/thread_pool.h"

namespace bitfold {

/// Elements in one task of a simple loop: enough to be worth handing to another thread.
inline constexpr int64_t kTaskElements = 16384;

/// The strides of a row-major array, in elements.
Shape dense_strides(const Shape& shape);

/// The bytes of an element. Rejects 4-bit types, whose elements have no address.
int addressable_bytes(DType dtype);

/// Writes `count` copies of the element at `value`.
void fill_elements(void* target, int64_t count, const void* value, int element_bytes);

class StridedLoop {
 public:
  struct Axis {
    int64_t size;
    int64_t a_stride;
    int64_t b_stride;
  };
  struct Offsets {
    int64_t a = 0;
    int64_t b = 0;
  };

  StridedLoop(const Shape& shape, const Shape& a_strides, const Shape& b_strides);
  explicit StridedLoop(const std::vector<Axis>& axes);

  int64_t size() const { return size_; }
  /// After merging, outermost first. There is at least one.
  const std::vector<Axis>& axes() const { return axes_; }
  const Axis& inner() const { return axes_.back(); }
  /// Where the element of this row-major index lies in each array.
  Offsets offsets(int64_t index) const;

  /// Calls `run(offsets, index, count)` on runs along the inner axis that cover [begin, end).
  template <class Run>
  void walk(int64_t begin, int64_t end, const Run& run) const {
    const Axis& columns = inner();
    const Axis rows = axes_.size() > 1 ? axes_[axes_.size() - 2] : Axis{1, 0, 0};
    while (begin < end) {
      // Dividing is slow, so it is done once for each plane of the last two axes.
      int64_t column = begin % columns.size;
      int64_t row = begin / columns.size % rows.size;
      Offsets start = offsets(begin - column);
      for (; row < rows.size && begin < end; ++row) {
        const int64_t count = std::min(columns.size - column, end - begin);
        run(Offsets{start.a + column * columns.a_stride, start.b + column * columns.b_stride},
            begin, count);
        begin += count;
        column = 0;
        start = {start.a + rows.a_stride, start.b + rows.b_stride};
      }
    }
  }

  /// Walks over everything, in tasks of about `grain` elements.
  template <class Run>
  void for_each(ThreadPool& pool, const Run& run, int64_t grain = kTaskElements) const {
    if (size_ == 0) return;
    if (inner().size < grain) grain = round_up(grain, inner().size);
    pool.for_ranges(size_, grain, [&](int64_t begin, int64_t end) { walk(begin, end, run); });
  }

 private:
  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

/// Copies elements from a loop's first array, which starts at `x`, to its second, at `y`.
void copy_strided(const StridedLoop& loop, int element_bytes, const void* x, void* y,
                  ThreadPool& pool);

}  // namespace bitfold
