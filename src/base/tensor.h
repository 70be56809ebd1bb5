#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace bitfold {

using Shape = std::vector<int64_t>;

/// The product of the sizes. Rejects negative sizes and products past 2^48.
int64_t element_count(std::span<const int64_t> shape);
int64_t byte_count(DType dtype, std::span<const int64_t> shape);
/// As in "[1, 3, 224, 224]".
std::string shape_text(std::span<const int64_t> shape);

/// A dense row-major array. Copies share the elements, so only whoever made a tensor writes to it.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates elements, 64-byte aligned and not initialised.
  Tensor(DType dtype, Shape shape);

  static Tensor zeros(DType dtype, Shape shape);
  /// Refers to elements that `owner` keeps alive; with no owner, the caller does.
  static Tensor view(DType dtype, Shape shape, const void* data,
                     std::shared_ptr<const void> owner = nullptr);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    return view(kDTypeOf<T>, {std::ssize(values)}, values.data()).reshaped(std::move(shape)).copy();
  }
  template <class T>
  static Tensor vector(const std::vector<T>& values) {
    return of({std::ssize(values)}, values);
  }
  template <class T>
  static Tensor scalar(T value) {
    return view(kDTypeOf<T>, {}, &value).copy();
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const { return size_; }
  int64_t bytes() const { return byte_count(dtype_, shape_); }

  const std::byte* data() const { return data_; }
  std::byte* data() { return data_; }

  /// The elements. Rejects a `T` that is not the tensor's type.
  template <class T>
  std::span<const T> values() const {
    expect_dtype(kDTypeOf<T>);
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    expect_dtype(kDTypeOf<T>);
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_)};
  }
  /// The elements, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor converted = cast(kDTypeOf<T>);
    return {converted.values<T>().begin(), converted.values<T>().end()};
  }

  /// The same elements under another shape of equal size.
  Tensor reshaped(Shape shape) const;
  /// Entries [begin, end) of axis 0, shared.
  Tensor rows(int64_t begin, int64_t end) const;
  Tensor copy() const;
  /// Converts as ONNX's Cast does, saturating floats. Shares the elements if the type is the same.
  Tensor cast(DType dtype) const;

 private:
  void expect_dtype(DType dtype) const;

  DType dtype_ = DType::kUndefined;
  Shape shape_;
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace bitfold
