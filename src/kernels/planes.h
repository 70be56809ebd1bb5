// Loops over many rows at once, so that short rows do not each pay for a call.
#pragma once

#include <cstdint>

#include "kernels/elementwise.h"

namespace bitfold {

/// An operand of a loop: rows that start `stride` elements apart. If it is `repeated`, the first
/// value of a row stands for all of it.
struct Plane {
  const float* data;
  int64_t stride;
  bool repeated;
};

enum class Relation { kEqual, kLess, kLessOrEqual };

struct PlaneKernels {
  /// Writes `rows` dense rows of `count` results.
  void (*combine)(BinaryOp op, const Plane& a, const Plane& b, float* y, int64_t rows,
                  int64_t count);
  /// Writes bytes of 0 or 1.
  void (*compare)(Relation relation, Stream<float> a, Stream<float> b, uint8_t* y, int64_t count);
  /// `y = condition ? a : b`, which keeps every bit and so serves all types of four bytes.
  void (*select)(const uint8_t* condition, Stream<float> a, Stream<float> b, float* y,
                 int64_t count);
  /// Each combines into `y[i]` all of row or column `i`, in the same order in every kernel set.
  void (*reduce_rows)(BinaryOp op, const float* x, int64_t stride, int64_t rows, int64_t columns,
                      float neutral, float* y);
  void (*reduce_columns)(BinaryOp op, const float* x, int64_t stride, int64_t rows, int64_t columns,
                         float* y);
};

}  // namespace bitfold
