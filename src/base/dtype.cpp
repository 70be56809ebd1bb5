#include "base/dtype.h"

#include <array>

namespace bitfold {
namespace {

struct DTypeFacts {
  DType dtype;
  int bits;
  std::string_view name;
};

constexpr std::array<DTypeFacts, 16> kDTypes{{
    {DType::kUndefined, 0, "undefined"},
    {DType::kFloat32, 32, "float32"},
    {DType::kUint8, 8, "uint8"},
    {DType::kInt8, 8, "int8"},
    {DType::kUint16, 16, "uint16"},
    {DType::kInt16, 16, "int16"},
    {DType::kInt32, 32, "int32"},
    {DType::kInt64, 64, "int64"},
    {DType::kBool, 8, "bool"},
    {DType::kFloat16, 16, "float16"},
    {DType::kFloat64, 64, "float64"},
    {DType::kUint32, 32, "uint32"},
    {DType::kUint64, 64, "uint64"},
    {DType::kBfloat16, 16, "bfloat16"},
    {DType::kUint4, 4, "uint4"},
    {DType::kInt4, 4, "int4"},
}};

const DTypeFacts& facts_of(int64_t number) {
  for (const DTypeFacts& facts : kDTypes) {
    if (static_cast<int64_t>(facts.dtype) == number) return facts;
  }
  bad_input("ONNX element type {} is not supported", number);
}

}  // namespace

DType dtype_from_onnx(int64_t number) {
  return facts_of(number).dtype;
}

int bits_of(DType dtype) {
  return facts_of(static_cast<int64_t>(dtype)).bits;
}

std::string_view name_of(DType dtype) {
  return facts_of(static_cast<int64_t>(dtype)).name;
}

}  // namespace bitfold
