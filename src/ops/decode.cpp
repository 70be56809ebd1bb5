// The Decode functions. Layers read packed weights themselves; this serves any other reader.
#include <array>

#include "base/arithmetic.h"
#include "graph/own_format.h"
#include "numerics/encoded_weights.h"
#include "ops/families.h"

namespace bitfold {
namespace {

int decoded_bits(const Node& node) {
  return node.op.back() - '0';
}

std::vector<ValueType> infer_decode(const Site& site) {
  const int bits = decoded_bits(site.node);
  const Tensor& packed = site.constant(0);
  const Tensor& table = site.constant(1);
  const Shape shape = site.constant(2).to_vector<int64_t>();
  if (packed.dtype() != DType::kUint8 ||
      packed.shape() != Shape{ceil_div(element_count(shape), 8), bits}) {
    bad_input("labels of {} do not fit weights of {}", shape_text(packed.shape()),
              shape_text(shape));
  }
  const DType dtype = table.dtype();
  if (table.shape() != Shape{1 << bits} ||
      (dtype != DType::kInt8 && dtype != DType::kInt16 && dtype != DType::kFloat32)) {
    bad_input("its table must be {} int8, int16 or float32 values", 1 << bits);
  }
  return {ValueType::of(dtype, shape)};
}

Step bind_decode(const Binding& binding) {
  const int64_t count = element_count(binding.output_shape());
  const auto run = [count, packed = binding.constant(0), table = binding.constant(1),
                    bits = decoded_bits(binding.node)](const Call& call) {
    const std::span labels(reinterpret_cast<uint8_t*>(call.scratch), count);
    unpack_labels(packed, bits, 0, labels);
    visit_dtype(table.dtype(), [&]<class T>(T) {
      const std::span<const T> entries = table.values<T>();
      for (int64_t i = 0; i < count; ++i) call.output<T>()[i] = entries[labels[i]];
    });
  };
  return {.run = run, .scratch_bytes = count};
}

}  // namespace

std::span<const Operator> decode_operators() {
  static std::array<std::string, 8> names;
  static const std::array<Operator, 8> kOperators = [] {
    std::array<Operator, 8> operators{};
    for (int i = 0; i < 8; ++i)
      operators[i] = {names[i] = decode_op(i + 1), infer_decode, bind_decode};
    return operators;
  }();
  return kOperators;
}

}  // namespace bitfold
