#include "data/numbers.h"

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

std::optional<int64_t> as_class_number(double value) {
  if (value != std::floor(value) || value < 0 || value >= 0x1p31) return std::nullopt;
  return static_cast<int64_t>(value);
}

}  // namespace bitfold
