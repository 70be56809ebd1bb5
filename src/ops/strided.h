// Walks over two arrays at once, each with its own strides. Broadcasting, slicing, joining and
// reducing are all such walks. Axes that are contiguous in both arrays are merged beforehand, so
// that the inner runs are as long as they can be.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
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

/// A memcpy that makes no call for the short runs that small tensors have.
inline void copy_bytes(std::byte* y, const std::byte* x, int64_t bytes) {
  const auto both_ends = [&](size_t piece) {
    std::memcpy(y, x, piece);
    std::memcpy(y + bytes - piece, x + bytes - piece, piece);
  };
  if (bytes > 64 || bytes < 4) {
    std::memcpy(y, x, bytes);
  } else if (bytes >= 16) {
    bytes > 32 ? both_ends(32) : both_ends(16);
  } else {
    bytes > 8 ? both_ends(8) : both_ends(4);
  }
}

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

  /// The axis before the inner one; of size 1 if there is none.
  Axis rows() const { return axes_.size() > 1 ? axes_[axes_.size() - 2] : Axis{1, 0, 0}; }

  /// Calls `run(offsets, index, rows, count)` on blocks of the last two axes that cover
  /// [begin, end). A block of several rows has whole ones.
  template <class Run>
  void walk_planes(int64_t begin, int64_t end, const Run& run) const {
    const int64_t width = inner().size;
    const int64_t height = rows().size;
    // Dividing is slow, and small tensors are mostly one plane.
    if (end - begin == size_ && size_ == width * height && size_ > 0) {
      return run(Offsets{}, 0, height, width);
    }
    while (begin < end) {
      const int64_t count = std::min(width - begin % width, end - begin);
      const int64_t taken =
          count < width ? 1 : std::min(height - begin / width % height, (end - begin) / width);
      run(offsets(begin), begin, taken, count);
      begin += taken * count;
    }
  }

  /// Calls `run(offsets, index, count)` on runs along the inner axis that cover [begin, end).
  template <class Run>
  void walk(int64_t begin, int64_t end, const Run& run) const {
    walk_planes(begin, end, row_by_row(run));
  }

  /// Each walks over everything, in tasks of about `grain` elements.
  template <class Run>
  void for_each_plane(ThreadPool& pool, const Run& run, int64_t grain = kTaskElements) const {
    if (size_ <= grain || pool.threads() == 1) return walk_planes(0, size_, run);
    if (inner().size < grain) grain = round_up(grain, inner().size);
    pool.for_ranges(size_, grain,
                    [&](int64_t begin, int64_t end) { walk_planes(begin, end, run); });
  }
  template <class Run>
  void for_each(ThreadPool& pool, const Run& run, int64_t grain = kTaskElements) const {
    if (size_ == 0) return;
    if (inner().size < grain && size_ > grain) grain = round_up(grain, inner().size);
    pool.for_ranges(size_, grain, [&](int64_t begin, int64_t end) { walk(begin, end, run); });
  }

 private:
  template <class Run>
  auto row_by_row(const Run& run) const {
    return [&run, step = rows()](Offsets at, int64_t index, int64_t rows, int64_t count) {
      for (int64_t row = 0; row < rows; ++row) {
        run(Offsets{at.a + row * step.a_stride, at.b + row * step.b_stride}, index + row * count,
            count);
      }
    };
  }

  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

/// Copies elements from a loop's first array, which starts at `x`, to its second, at `y`.
void copy_strided(const StridedLoop& loop, int element_bytes, const void* x, void* y,
                  ThreadPool& pool);

}  // namespace bitfold
