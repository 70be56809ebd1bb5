#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace bitfold {

/// Element types, numbered as in ONNX.
enum class DType : int32_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
  kUint4 = 21,
  kInt4 = 22,
};

/// The type with this ONNX number. Rejects those that Bitfold lacks, such as strings.
DType dtype_from_onnx(int64_t number);
int bits_of(DType dtype);
/// NumPy's spelling, such as "float32".
std::string_view name_of(DType dtype);

/// The DType of a C++ type.
template <class T>
inline constexpr DType kDTypeOf = DType::kUndefined;
// clang-format off
template <> inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <> inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <> inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <> inline constexpr DType kDTypeOf<uint8_t> = DType::kUint8;
template <> inline constexpr DType kDTypeOf<int8_t> = DType::kInt8;
template <> inline constexpr DType kDTypeOf<uint16_t> = DType::kUint16;
template <> inline constexpr DType kDTypeOf<int16_t> = DType::kInt16;
template <> inline constexpr DType kDTypeOf<uint32_t> = DType::kUint32;
template <> inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <> inline constexpr DType kDTypeOf<uint64_t> = DType::kUint64;
template <> inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
// clang-format on

/// Calls `action(T{})` with the C++ type of `dtype`. Half-precision and 4-bit types have none.
template <class Action>
decltype(auto) visit_dtype(DType dtype, Action&& action) {
  // clang-format off
  switch (dtype) {
    case DType::kFloat32: return action(float{});
    case DType::kFloat64: return action(double{});
    case DType::kBool: return action(bool{});
    case DType::kUint8: return action(uint8_t{});
    case DType::kInt8: return action(int8_t{});
    case DType::kUint16: return action(uint16_t{});
    case DType::kInt16: return action(int16_t{});
    case DType::kUint32: return action(uint32_t{});
    case DType::kInt32: return action(int32_t{});
    case DType::kUint64: return action(uint64_t{});
    case DType::kInt64: return action(int64_t{});
    default: bad_input("cannot compute on {} values", name_of(dtype));
  }
  // clang-format on
}

}  // namespace bitfold
