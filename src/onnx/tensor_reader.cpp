#include "onnx/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/limits.h"
#include "onnx/message.h"

namespace bitfold::onnx {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian elements");

struct TensorReader::Fields {
  std::string name;
  Shape shape;
  int64_t data_type = 0;
  /// The bytes of raw_data, float_data or double_data.
  std::vector<std::string_view> pieces;
  /// The entries of int32_data, int64_data or uint64_data.
  std::vector<int64_t> integers;
  int64_t is_external = 0;
  NameMap<std::string> external;
};

namespace {

/// The bytes of one element, or of a pair of 4-bit ones.
int64_t unit_bytes(DType dtype) {
  return std::max(1, bits_of(dtype) / 8);
}

void expect_bytes(DType dtype, const Shape& shape, int64_t bytes) {
  if (bytes != byte_count(dtype, shape)) {
    bad_input("{}{} takes {} bytes, but {} are stored", name_of(dtype), shape_text(shape),
              byte_count(dtype, shape), bytes);
  }
}

Tensor tensor_from_bytes(DType dtype, const Shape& shape, std::span<const std::byte> bytes,
                         std::shared_ptr<const void> owner) {
  expect_bytes(dtype, shape, std::ssize(bytes));
  Tensor view = Tensor::view(dtype, shape, bytes.data(), std::move(owner));
  if (reinterpret_cast<uintptr_t>(bytes.data()) % unit_bytes(dtype) == 0) return view;
  Tensor aligned = view.copy();
  constexpr size_t kWorthReleasing = size_t{1} << 16;
  if (bytes.size() >= kWorthReleasing) release_mapped_pages(bytes);
  return aligned;
}

Tensor tensor_from_pieces(DType dtype, const Shape& shape,
                          const std::vector<std::string_view>& pieces) {
  std::string joined;
  for (const std::string_view piece : pieces) joined += piece;
  expect_bytes(dtype, shape, std::ssize(joined));
  return Tensor::view(dtype, shape, joined.data()).copy();
}

/// The low bytes of each integer are one element; for half precision, they are its bits.
Tensor tensor_from_integers(DType dtype, const Shape& shape, const std::vector<int64_t>& integers) {
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) {
    bad_input("its {} values are stored as integers", name_of(dtype));
  }
  const int64_t unit = unit_bytes(dtype);
  expect_bytes(dtype, shape, std::ssize(integers) * unit);
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < std::ssize(integers); ++i) {
    std::memcpy(tensor.data() + i * unit, &integers[i], unit);
  }
  return tensor;
}

size_t external_number(const NameMap<std::string>& entries, std::string_view key, size_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  size_t number = 0;
  const std::from_chars_result end =
      std::from_chars(text.data(), text.data() + text.size(), number);
  if (end.ec != std::errc() || end.ptr != text.data() + text.size()) {
    bad_input("the {} of its external data is '{}', not a byte count", key, text);
  }
  return number;
}

bool is_inside(const std::filesystem::path& file, const std::filesystem::path& folder) {
  return !file.empty() && !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
}

}  // namespace

NamedTensor TensorReader::read(std::string_view bytes) {
  Fields fields;
  for (Message<TensorField> message(bytes); message.next();) {
    message.read(TensorField::kName, fields.name);
    message.read(TensorField::kDims, fields.shape);
    message.read(TensorField::kDataType, fields.data_type);
    message.read(TensorField::kRawData, fields.pieces);
    message.read_fixed(TensorField::kFloatData, fields.pieces);
    message.read_fixed(TensorField::kDoubleData, fields.pieces);
    message.read(TensorField::kInt32Data, fields.integers);
    message.read(TensorField::kInt64Data, fields.integers);
    message.read(TensorField::kUint64Data, fields.integers);
    message.read(TensorField::kDataLocation, fields.is_external);
    if (std::string_view entry; message.read(TensorField::kExternalData, entry)) {
      fields.external.insert(read_entry(entry));
    }
  }
  Tensor value =
      with_context(fmt::format("tensor '{}'", fields.name), [&] { return read_elements(fields); });
  if (value.dtype() == DType::kBool) {
    // A C++ bool must hold 0 or 1, whatever byte the file has.
    value = Tensor::view(DType::kUint8, value.shape(), value.data()).cast(DType::kBool);
  }
  return {std::move(fields.name), std::move(value)};
}

Tensor TensorReader::read_elements(const Fields& fields) {
  const DType dtype = dtype_from_onnx(fields.data_type);
  if (dtype == DType::kUndefined) bad_input("it has no element type");
  if (fields.shape.size() > kMostAxes) bad_input("it has more than {} axes", kMostAxes);
  if (fields.is_external != 0) return read_external(dtype, fields);
  if (!fields.integers.empty()) return tensor_from_integers(dtype, fields.shape, fields.integers);
  if (fields.pieces.size() != 1) return tensor_from_pieces(dtype, fields.shape, fields.pieces);
  return tensor_from_bytes(dtype, fields.shape, std::as_bytes(std::span(fields.pieces[0])), owner_);
}

Tensor TensorReader::read_external(DType dtype, const Fields& fields) {
  const auto location = fields.external.find("location");
  if (location == fields.external.end()) bad_input("its external data has no location");
  const auto file = std::make_shared<const Tensor>(open_external(location->second));
  const auto size = static_cast<size_t>(file->size());
  const size_t offset = external_number(fields.external, "offset", 0);
  const size_t length = external_number(fields.external, "length", byte_count(dtype, fields.shape));
  if (offset > size || length > size - offset) {
    bad_input("needs {} bytes at offset {} of '{}', which has only {}; that file is truncated",
              length, offset, location->second, size);
  }
  // Each of many tensors on the same bytes could need a copy.
  if ((unclaimed_bytes_ -= static_cast<int64_t>(length)) < -kMostDerivedBytes) {
    bad_input("the tensors overlap in '{}' by more than {} bytes", location->second,
              kMostDerivedBytes);
  }
  return tensor_from_bytes(dtype, fields.shape, {file->data() + offset, length}, file);
}

const Tensor& TensorReader::open_external(const std::string& location) {
  namespace fs = std::filesystem;
  const auto known = external_files_.find(location);
  if (known != external_files_.end()) return known->second;
  if (location.find('\0') != std::string::npos) bad_input("its external data has no valid name");
  if (model_path_.empty()) {
    bad_input("its data is in the external file '{}'; load the model from its path", location);
  }
  const fs::path folder = fs::absolute(model_path_).parent_path();
  std::error_code ignored;  // A path that cannot be resolved comes back empty, and is refused.
  const fs::path target = fs::weakly_canonical(folder / location, ignored);
  // A download cache may link the model and its data alike into one other folder.
  if (!is_inside(target, fs::canonical(folder, ignored)) &&
      !is_inside(target, fs::canonical(model_path_, ignored).parent_path())) {
    bad_input("its external data '{}' is outside the model's folder; move it beside the model",
              location);
  }
  const auto file = with_context("its external data must be beside the model",
                                 [&] { return MappedFile::open(target); });
  const int64_t size = std::ssize(file->bytes());
  if (files_read_.emplace(target, size).second) unclaimed_bytes_ += size;
  return external_files_[location] =
             Tensor::view(DType::kUint8, {size}, file->bytes().data(), file);
}

}  // namespace bitfold::onnx
