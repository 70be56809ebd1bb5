// NumPy's broadcasting: shapes line up at their ends, and a size of 1 stretches to any other.
#pragma once

#include "graph/value_type.h"
#include "ops/strided.h"

namespace bitfold {

/// Rejects shapes that provably do not fit together.
Dims broadcast_dims(const Dims& a, const Dims& b);

/// The loop that copies a dense array of shape `from` to one of shape `to`, to which it broadcasts.
StridedLoop expansion_loop(const Shape& from, const Shape& to);

/// The loop that reads two dense arrays, both broadcast to the shape `to`.
StridedLoop broadcast_loop(const Shape& a, const Shape& b, const Shape& to);

/// The loop of an elementwise operator over two dense inputs.
class BroadcastLoop {
 public:
  BroadcastLoop(const Shape& a, const Shape& b);

  /// Calls `run(a_offset, a_repeated, b_offset, b_repeated, y_offset, count)` on runs that cover
  /// the output. An input is repeated if one element serves the whole run; both never are.
  template <class Run>
  void for_each(ThreadPool& pool, const Run& run) const {
    const bool a_repeated = loop_.inner().a_stride == 0;
    const bool b_repeated = loop_.inner().b_stride == 0;
    loop_.for_each(pool, [&](StridedLoop::Offsets at, int64_t index, int64_t count) {
      run(at.a, a_repeated, at.b, b_repeated, index, count);
    });
  }

 private:
  StridedLoop loop_;
};

}  // namespace bitfold
