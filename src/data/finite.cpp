#include "data/finite.h"

#include <cmath>
#include <limits>

namespace bitfold {

bool holds_floats(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kFloat16 ||
         dtype == DType::kBfloat16;
}

bool all_finite(const Tensor& tensor) {
  const auto check = [](auto values) {
    using Float = typename decltype(values)::value_type;
    int finite = 1;
    for (const Float value : values) finite &= std::abs(value) <= std::numeric_limits<Float>::max();
    return finite != 0;
  };
  if (tensor.dtype() == DType::kFloat64) return check(tensor.values<double>());
  const Tensor floats = tensor.cast(DType::kFloat32);
  return check(floats.values<float>());
}

}  // namespace bitfold
