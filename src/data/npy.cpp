#include "data/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "data/files.h"

namespace bitfold {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";

constexpr std::array<std::pair<std::string_view, DType>, 12> kNpyTypes{{
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
    {"f2", DType::kFloat16},
    {"b1", DType::kBool},
    {"u1", DType::kUint8},
    {"i1", DType::kInt8},
    {"u2", DType::kUint16},
    {"i2", DType::kInt16},
    {"u4", DType::kUint32},
    {"i4", DType::kInt32},
    {"u8", DType::kUint64},
    {"i8", DType::kInt64},
}};

std::string_view after_any(std::string_view text, std::string_view skipped) {
  return text.substr(std::min(text.find_first_not_of(skipped), text.size()));
}

/// The header from the value of `key` on.
std::string_view header_value(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  if (found == std::string_view::npos) bad_input("its header is damaged: it lacks '{}'", key);
  return after_any(after_any(header.substr(found + key.size()), "'\""), ": ");
}

void parse_element_type(std::string_view value, StoredArray& array) {
  if (value.starts_with('[')) bad_input("it holds records; save each field as an array of its own");
  value = after_any(value, "'\"");
  const std::string_view description = value.substr(0, value.find_first_of("'\""));
  const std::string_view code = after_any(description, "<>|=");
  array.big_endian = description.starts_with('>');
  for (const auto& [known, dtype] : kNpyTypes) {
    if (code == known) array.dtype = dtype;
  }
  if (array.dtype != DType::kUndefined) return;
  if (code.starts_with('O')) {
    bad_input(
        "it holds pickled Python objects; save plain numbers, and samples of differing lengths as "
        "a folder of files");
  }
  const bool text = code.starts_with('U') || code.starts_with('S');
  bad_input("it holds {} (dtype '{}'); save floats, integers or booleans",
            text ? "text" : "an unsupported type", description.substr(0, 16));
}

Shape parse_shape(std::string_view value) {
  constexpr size_t kMaxRank = 32;
  if (!value.starts_with('(')) bad_input("its header is damaged: the shape is not a tuple");
  Shape shape;
  // Python 2 wrote an L after each size.
  for (value = after_any(value.substr(1), " "); !value.starts_with(')');) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), size);
    if (error != std::errc() || shape.size() == kMaxRank) {
      bad_input("its header is damaged: the shape cannot be read");
    }
    shape.push_back(size);
    value = after_any(value.substr(end - value.data()), "L, ");
  }
  return shape;
}

/// In Fortran order axis 0 varies fastest, so each element of the rows comes from one short
/// stretch.
void copy_fortran_rows(const StoredArray& array, std::span<const int64_t> rows, std::byte* target) {
  const int64_t width = bits_of(array.dtype) / 8;
  const std::span<const int64_t> sizes = std::span(array.shape).subspan(1);
  const int64_t row_size = element_count(sizes);
  Shape strides(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    strides[axis] = element_count(sizes.subspan(axis + 1));
  }
  Shape index(sizes.size(), 0);
  int64_t place = 0;
  for (int64_t element = 0; element < row_size; ++element) {
    const std::byte* stretch = array.bytes.data() + element * array.shape[0] * width;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      std::copy_n(stretch + rows[i] * width, width, target + (i * row_size + place) * width);
    }
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      place += strides[axis];
      if (++index[axis] < sizes[axis]) break;
      place -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
}

}  // namespace

void StoredArray::copy_rows(std::span<const int64_t> rows, std::byte* target) const {
  const int64_t row_bytes = byte_count(dtype, std::span(shape).subspan(shape.empty() ? 0 : 1));
  if (fortran_order && shape.size() > 1) {
    copy_fortran_rows(*this, rows, target);
  } else {
    // The system maps the neighbours of each page too, which adds up over scattered rows.
    constexpr int64_t kMostSpanned = int64_t{1} << 20;
    int64_t released_at = 0;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const int64_t offset = shape.empty() ? 0 : rows[i] * row_bytes;
      if (std::abs(offset - released_at) > kMostSpanned) {
        release_pages(bytes);
        released_at = offset;
      }
      std::copy_n(bytes.data() + offset, row_bytes, target + i * row_bytes);
    }
  }
  release_pages(bytes);

  std::byte* const end = target + std::ssize(rows) * row_bytes;
  if (big_endian) {
    const int width = bits_of(dtype) / 8;
    for (std::byte* at = target; at < end; at += width) std::reverse(at, at + width);
  }
  // NumPy takes any byte but zero as true; C++ allows only 1.
  if (dtype == DType::kBool) {
    for (std::byte* at = target; at < end; ++at) *at = std::min(*at, std::byte{1});
  }
}

Tensor StoredArray::load() const {
  Tensor array(dtype, shape);
  if (array.size() == 0) return array;
  std::vector<int64_t> rows(shape.empty() ? 1 : shape[0]);
  std::iota(rows.begin(), rows.end(), 0);
  copy_rows(rows, array.data());
  return array;
}

StoredArray parse_npy(const Tensor& file) {
  const std::string_view text = text_of(file);
  if (!text.starts_with(kNpyMagic)) bad_input("it is not a NumPy array; write it with numpy.save");
  if (text.size() < 12) bad_input("it is truncated in its header");
  const int version = text[6] & 0xFF;
  if (version < 1 || version > 3) bad_input("its .npy version, {}, is unknown", version);
  const int64_t header_begin = version == 1 ? 10 : 12;
  int64_t header_size = 0;
  std::memcpy(&header_size, text.data() + 8, header_begin - 8);
  const int64_t begin = header_begin + header_size;
  if (begin > file.size()) bad_input("it is truncated in its header");

  const std::string_view header = text.substr(header_begin, header_size);
  StoredArray array;
  parse_element_type(header_value(header, "descr"), array);
  array.fortran_order = header_value(header, "fortran_order").starts_with("True");
  array.shape = parse_shape(header_value(header, "shape"));
  const int64_t needed = byte_count(array.dtype, array.shape);
  if (needed > file.size() - begin) {
    bad_input("it is truncated: {} {} takes {} bytes, but {} follow the header",
              name_of(array.dtype), shape_text(array.shape), needed, file.size() - begin);
  }
  array.bytes = file.rows(begin, begin + needed);
  return array;
}

std::string npy_header(const Tensor& array) {
  const auto* type = std::find_if(kNpyTypes.begin(), kNpyTypes.end(),
                                  [&](const auto& known) { return known.second == array.dtype(); });
  if (type == kNpyTypes.end()) bad_input("NumPy has no {} type", name_of(array.dtype()));
  std::string sizes;
  for (const int64_t size : array.shape()) sizes += fmt::format("{}, ", size);
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type->first, sizes);
  constexpr int64_t kPrefix = 10;
  header.resize(round_up(kPrefix + std::ssize(header) + 1, 64) - kPrefix, ' ');
  header.back() = '\n';
  const std::string version_and_size{1, 0, static_cast<char>(header.size() & 0xFF),
                                     static_cast<char>(header.size() >> 8)};
  return std::string(kNpyMagic) + version_and_size + header;
}

}  // namespace bitfold
