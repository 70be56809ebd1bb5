#include "base/tensor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/convert.h"
#include "base/platform.h"

namespace bitfold {

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t kLimit = int64_t{1} << 48;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) bad_input("shape {} has a negative size", shape_text(shape));
    if (size > 0 && count > kLimit / size) bad_input("shape {} is too large", shape_text(shape));
    count *= size;
  }
  return count;
}

int64_t byte_count(DType dtype, std::span<const int64_t> shape) {
  return ceil_div(element_count(shape) * bits_of(dtype), 8);
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return fmt::format("[{}]", text);
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  std::shared_ptr<std::byte> memory = allocate(bytes());
  data_ = memory.get();
  owner_ = std::move(memory);
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::fill_n(tensor.data_, tensor.bytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::view(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = static_cast<std::byte*>(const_cast<void*>(data));
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) {
    bad_input("cannot reshape {} to {}", shape_text(shape_), shape_text(shape));
  }
  return view(dtype_, std::move(shape), data_, owner_);
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  if (shape_.empty() || begin < 0 || begin > end || end > shape_[0]) {
    fail("rows {} to {} are outside shape {}", begin, end, shape_text(shape_));
  }
  Shape shape = shape_;
  shape[0] = begin;
  const int64_t offset = byte_count(dtype_, shape);
  shape[0] = end - begin;
  return view(dtype_, std::move(shape), data_ + offset, owner_);
}

Tensor Tensor::copy() const {
  Tensor tensor(dtype_, shape_);
  std::copy_n(data_, bytes(), tensor.data_);
  return tensor;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor tensor(dtype, shape_);
  convert(dtype_, data_, dtype, tensor.data_, size_);
  return tensor;
}

void Tensor::expect_dtype(DType dtype) const {
  if (dtype != dtype_) bad_input("expected {} values, not {}", name_of(dtype), name_of(dtype_));
}

}  // namespace bitfold
