#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace bitfold {

/// A size: a number, a number times named sizes (as in 4*batch), or unknown.
class Dim {
 public:
  /// An unknown size.
  Dim() = default;
  Dim(int64_t value) : factor_(value) {}  // NOLINT(google-explicit-constructor)
  static Dim symbol(std::string name);

  bool is_number() const { return factor_.has_value() && symbols_.empty(); }
  bool is_unknown() const { return !factor_.has_value(); }
  /// The number. Fails for other sizes.
  int64_t value() const;
  /// As in "3", "batch", "4*batch" or "?".
  std::string text() const;

  /// Whether the sizes are provably equal; an unknown one equals nothing.
  friend bool operator==(const Dim& a, const Dim& b);
  /// Each gives an unknown size where the result has no such form. Numbers divide as in C++.
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator/(const Dim& a, const Dim& b);

 private:
  std::optional<int64_t> factor_;
  std::vector<std::string> symbols_;  // Sorted.
};

using Dims = std::vector<Dim>;

/// Whether both sizes are numbers, and different ones.
bool conflict(const Dim& a, const Dim& b);
/// As in "[batch, 3, 224, 224]".
std::string dims_text(const Dims& dims);
Dim product_of(std::span<const Dim> dims);
/// The sizes, if all are numbers.
std::optional<std::vector<int64_t>> numbers_of(const Dims& dims);

/// What is known of a value before the model runs.
struct ValueType {
  DType dtype = DType::kUndefined;
  /// Absent if not even the rank is known.
  std::optional<Dims> dims;
  /// The elements of a short integer vector or scalar, through which shape arithmetic is followed.
  std::optional<Dims> elements;

  static ValueType of(DType dtype, const Shape& shape);
  /// Also records the elements of a short int64 or int32 vector or scalar.
  static ValueType of(const Tensor& constant);

  /// Whether it is a short int64 or int32 vector or scalar.
  bool can_have_elements() const;
  /// Whether every size is a number.
  bool is_concrete() const;
  /// The sizes of a concrete type. Fails for others.
  Shape shape() const;
};

/// A size that is unknown still equals itself wherever it turns up later, if it has a name.
ValueType with_named_sizes(ValueType type, const std::string& value);

}  // namespace bitfold
