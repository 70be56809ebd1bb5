// Elementwise operators from quantized values to quantized values, each described by a Fusion.
#include <array>
#include <numeric>

#include "ops/broadcast.h"
#include "ops/families.h"
#include "ops/fusion.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_lookup(const Site& site) {
  return {{DType::kUint8, site.dims(0)}};
}

/// The activation, if any, and the change of scale, worked out once for all 256 codes.
Step bind_lookup(const Binding& binding) {
  constexpr int64_t kCodes = 256;
  constexpr int64_t kGrain = 32768;
  const Fusion fusion = Fusion::of(binding.node);
  const ElementwiseKernels& kernels = binding.kernels.elementwise;
  std::array<uint8_t, kCodes> table{};
  std::array<float, kCodes> values{};
  std::iota(table.begin(), table.end(), 0);
  kernels.dequantize(table.data(), fusion.input->scale, fusion.input->zero_point, values.data(),
                     kCodes);
  if (fusion.activation) kernels.unary(*fusion.activation, values.data(), values.data(), kCodes);
  kernels.quantize(values.data(), fusion.output->scale, fusion.output->zero_point, table.data(),
                   kCodes);

  const auto run = [table, lookup = kernels.lookup,
                    count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kGrain, [&](int64_t begin, int64_t end) {
      lookup(table.data(), call.input<uint8_t>(0) + begin, call.output<uint8_t>() + begin,
             end - begin);
    });
  };
  return {.run = run, .kernel = "table int8", .integer = true};
}

std::vector<ValueType> infer_byte_binary(const Site& site) {
  return {{DType::kUint8, broadcast_dims(site.dims(0), site.dims(1))}};
}

template <BinaryOp kOp>
Step bind_byte_binary(const Binding& binding) {
  const Fusion fusion = Fusion::of(binding.node);
  const float unit = fusion.output->scale;
  const ByteBinary binary{.op = kOp,
                          .a_scale = fusion.input->scale / unit,
                          .a_zero = fusion.input->zero_point,
                          .b_scale = fusion.second->scale / (kOp == BinaryOp::kMul ? 1 : unit),
                          .b_zero = fusion.second->zero_point,
                          .zero_point = fusion.output->zero_point,
                          .low = fusion.limits().low,
                          .high = fusion.limits().high};
  const auto run = [binary, kernel = binding.kernels.elementwise.byte_binary,
                    loop = BroadcastLoop(binding.shape(0), binding.shape(1))](const Call& call) {
    loop.for_each(call.pool, [&](int64_t a, bool a_repeated, int64_t b, bool b_repeated, int64_t y,
                                 int64_t count) {
      kernel(binary, {call.input<uint8_t>(0) + a, a_repeated},
             {call.input<uint8_t>(1) + b, b_repeated}, call.output<uint8_t>() + y, count);
    });
  };
  return {.run = run, .kernel = "elementwise int8", .integer = true};
}

}  // namespace

std::span<const Operator> bytewise_operators() {
  static constexpr Operator kOperators[] = {
      {"bitfold.Add", infer_byte_binary, bind_byte_binary<BinaryOp::kAdd>},
      {"bitfold.Lookup", infer_lookup, bind_lookup},
      {"bitfold.Mul", infer_byte_binary, bind_byte_binary<BinaryOp::kMul>},
      {"bitfold.Sub", infer_byte_binary, bind_byte_binary<BinaryOp::kSub>},
  };
  return kOperators;
}

}  // namespace bitfold
