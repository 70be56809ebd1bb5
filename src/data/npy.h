// NumPy's .npy format: a header that is a Python literal, then the elements.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/tensor.h"

namespace bitfold {

/// An array as it lies in a file: in either memory order and byte order, and not aligned.
struct StoredArray {
  DType dtype = DType::kUndefined;
  Shape shape;
  bool fortran_order = false;
  bool big_endian = false;
  /// A uint8 vector of the elements.
  Tensor bytes;

  /// Copies these entries of axis 0 to `target`, row-major and in the machine's byte order. An
  /// array with no axes gives its one element for every entry.
  void copy_rows(std::span<const int64_t> rows, std::byte* target) const;
  /// All the elements.
  Tensor load() const;
};

/// Reads the header of a .npy file, given as a uint8 vector, and checks that the elements follow.
StoredArray parse_npy(const Tensor& file);

/// What precedes the tensor's bytes in a .npy file.
std::string npy_header(const Tensor& array);

}  // namespace bitfold
