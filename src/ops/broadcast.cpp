#include "ops/broadcast.h"

namespace bitfold {
namespace {

/// The strides with which a dense array is read as one of a rank at least its own.
Shape broadcast_strides(const Shape& shape, size_t rank) {
  Shape strides = dense_strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) strides[i] = 0;
  }
  strides.insert(strides.begin(), rank - shape.size(), 0);
  return strides;
}

StridedLoop loop_over_both(const Shape& a, const Shape& b) {
  const Dims dims = broadcast_dims({a.begin(), a.end()}, {b.begin(), b.end()});
  return broadcast_loop(a, b, ValueType{.dims = dims}.shape());
}

}  // namespace

Dims broadcast_dims(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const Dim& other : shorter) {
    if (*size == 1) {
      *size = other;
    } else if (other != 1 && other != *size) {
      if (conflict(*size, other)) {
        bad_input("shapes {} and {} do not broadcast", dims_text(a), dims_text(b));
      }
      // A symbol may be 1, so only a number settles the size.
      if (!size->is_number()) *size = other.is_number() ? other : Dim();
    }
    ++size;
  }
  return result;
}

StridedLoop expansion_loop(const Shape& from, const Shape& to) {
  return {to, broadcast_strides(from, to.size()), dense_strides(to)};
}

StridedLoop broadcast_loop(const Shape& a, const Shape& b, const Shape& to) {
  return {to, broadcast_strides(a, to.size()), broadcast_strides(b, to.size())};
}

BroadcastLoop::BroadcastLoop(const Shape& a, const Shape& b) : loop_(loop_over_both(a, b)) {}

}  // namespace bitfold
