#pragma once

#include <cstdint>
#include <random>

#include "base/tensor.h"

namespace bitfold::test {

/// Seeded random numbers and tensors.
class Random {
 public:
  explicit Random(uint32_t seed = 1) : engine_(seed) {}

  /// In [low, high].
  int64_t integer(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(engine_);
  }

  Tensor uniform(Shape shape, float low = -1, float high = 1) {
    return draw<float>(std::move(shape), std::uniform_real_distribution<float>(low, high));
  }
  Tensor normal(Shape shape, float deviation = 1) {
    return draw<float>(std::move(shape), std::normal_distribution<float>(0, deviation));
  }
  /// Whole numbers in [low, high], of any element type.
  Tensor integers(DType dtype, Shape shape, int64_t low, int64_t high) {
    return draw<int64_t>(std::move(shape), std::uniform_int_distribution<int64_t>(low, high))
        .cast(dtype);
  }

 private:
  template <class T, class Distribution>
  Tensor draw(Shape shape, Distribution distribution) {
    Tensor tensor(kDTypeOf<T>, std::move(shape));
    for (T& value : tensor.mutable_values<T>()) value = distribution(engine_);
    return tensor;
  }

  std::mt19937 engine_;
};

}  // namespace bitfold::test
