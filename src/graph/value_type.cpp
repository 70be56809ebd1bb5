#include "graph/value_type.h"

#include <algorithm>
#include <functional>
#include <iterator>

namespace bitfold {

Dim Dim::symbol(std::string name) {
  Dim dim(1);
  dim.symbols_.push_back(std::move(name));
  return dim;
}

int64_t Dim::value() const {
  if (!factor_ || !symbols_.empty()) fail("size {} is not a number", text());
  return *factor_;
}

std::string Dim::text() const {
  if (!factor_) return "?";
  std::string text = *factor_ != 1 || symbols_.empty() ? std::to_string(*factor_) : "";
  for (const std::string& symbol : symbols_) text += text.empty() ? symbol : "*" + symbol;
  return text;
}

bool operator==(const Dim& a, const Dim& b) {
  return a.factor_ && a.factor_ == b.factor_ && a.symbols_ == b.symbols_;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  int64_t factor = 0;
  if (!a.factor_ || !b.factor_ || a.symbols_ != b.symbols_ ||
      __builtin_add_overflow(*a.factor_, *b.factor_, &factor)) {
    return {};
  }
  Dim sum(factor);
  if (factor != 0) sum.symbols_ = a.symbols_;
  return sum;
}

Dim operator-(const Dim& a, const Dim& b) {
  return a + b * -1;
}

Dim operator*(const Dim& a, const Dim& b) {
  // A chain of squarings would otherwise double the list of symbols at each step.
  constexpr size_t kMostSymbols = 16;
  if (a == 0 || b == 0) return 0;
  int64_t factor = 0;
  if (!a.factor_ || !b.factor_ || a.symbols_.size() + b.symbols_.size() > kMostSymbols ||
      __builtin_mul_overflow(*a.factor_, *b.factor_, &factor)) {
    return {};
  }
  Dim product(factor);
  std::merge(a.symbols_.begin(), a.symbols_.end(), b.symbols_.begin(), b.symbols_.end(),
             std::back_inserter(product.symbols_));
  return product;
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b == -1) return a * -1;  // The least int64 over -1 overflows.
  if (!a.factor_ || !b.factor_ || *b.factor_ == 0) return {};
  if (a.is_number() && b.is_number()) return *a.factor_ / *b.factor_;
  if (*b.factor_ == -1 || *a.factor_ % *b.factor_ != 0 ||
      !std::includes(a.symbols_.begin(), a.symbols_.end(), b.symbols_.begin(), b.symbols_.end())) {
    return {};
  }
  Dim quotient(*a.factor_ / *b.factor_);
  std::set_difference(a.symbols_.begin(), a.symbols_.end(), b.symbols_.begin(), b.symbols_.end(),
                      std::back_inserter(quotient.symbols_));
  return quotient;
}

bool conflict(const Dim& a, const Dim& b) {
  return a.is_number() && b.is_number() && a.value() != b.value();
}

std::string dims_text(const Dims& dims) {
  std::string text;
  for (const Dim& dim : dims) text += text.empty() ? dim.text() : ", " + dim.text();
  return fmt::format("[{}]", text);
}

Dim product_of(std::span<const Dim> dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = product * dim;
  return product;
}

std::optional<std::vector<int64_t>> numbers_of(const Dims& dims) {
  std::vector<int64_t> numbers;
  numbers.reserve(dims.size());
  for (const Dim& dim : dims) {
    if (!dim.is_number()) return std::nullopt;
    numbers.push_back(dim.value());
  }
  return numbers;
}

ValueType ValueType::of(DType dtype, const Shape& shape) {
  return {dtype, Dims(shape.begin(), shape.end())};
}

ValueType ValueType::of(const Tensor& constant) {
  ValueType type = of(constant.dtype(), constant.shape());
  if (type.can_have_elements()) {
    const std::vector<int64_t> values = constant.to_vector<int64_t>();
    type.elements = Dims(values.begin(), values.end());
  }
  return type;
}

bool ValueType::can_have_elements() const {
  constexpr int64_t kMostElements = 64;
  return (dtype == DType::kInt64 || dtype == DType::kInt32) && dims && dims->size() <= 1 &&
         is_concrete() && product_of(*dims).value() <= kMostElements;
}

bool ValueType::is_concrete() const {
  return dims && std::all_of(dims->begin(), dims->end(), std::mem_fn(&Dim::is_number));
}

Shape ValueType::shape() const {
  if (!dims) fail("the value's rank is not known");
  std::optional<Shape> shape = numbers_of(*dims);
  if (!shape) fail("the sizes {} are not all known", dims_text(*dims));
  return std::move(*shape);
}

ValueType with_named_sizes(ValueType type, const std::string& value) {
  if (!type.dims) return type;
  for (size_t axis = 0; axis < type.dims->size(); ++axis) {
    Dim& size = (*type.dims)[axis];
    if (size.is_unknown()) size = Dim::symbol(fmt::format("{}[{}]", value, axis));
  }
  return type;
}

}  // namespace bitfold
