#include <array>

#include "base/convert.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_cast(const Site& site) {
  ValueType type = site.type(0);
  type.dtype = dtype_from_onnx(site.node.get<int64_t>("to"));
  if (type.dtype == DType::kUndefined) bad_input("attribute 'to' names no element type");
  return {type};
}

std::vector<ValueType> infer_cast_like(const Site& site) {
  return {{site.dtype(1), site.dims(0), site.type(0).elements}};
}

Step bind_cast(const Binding& binding) {
  static_assert(kTaskElements % 2 == 0, "two tasks must not share a byte of 4-bit elements");
  const DType from = binding.dtype(0);
  const DType to = binding.outputs[0].dtype;
  if (from == to) return {};
  return {[=, count = element_count(binding.shape(0)),
           widen = binding.kernels.widen_halves](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      if (from == DType::kFloat16 && to == DType::kFloat32) {
        return widen(call.input<uint16_t>(0) + begin, call.output<float>() + begin, end - begin);
      }
      convert(from, call.input<std::byte>(0) + begin * bits_of(from) / 8, to,
              call.output<std::byte>() + begin * bits_of(to) / 8, end - begin);
    });
  }};
}

}  // namespace

std::span<const Operator> cast_operators() {
  static constexpr std::array kOperators{
      Operator{"Cast", infer_cast, bind_cast},
      Operator{"CastLike", infer_cast_like, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
