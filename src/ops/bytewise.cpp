// Elementwise operators from quantized values to quantized values, each described by a Fusion.
#include <algorithm>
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

  const Fusion fusion = Fusion::of(binding.node);
  const ElementwiseKernels& kernels = binding.kernels.elementwise;
  std::array<uint8_t, kCodes> table{};
  std::array<float, kCodes> values{};
  std::iota(table.begin(), table.end(), 0);
  kernels.dequantize(table.data(), fusion.input->scale, fusion.input->zero_point, values.data(),
                     kCodes);
  if (fusion.activation) kernels.unary(*fusion.activation, values.data(), values.data(), kCodes);
  kernels.quantize(values.data(), fusion.output->scale, fusion.output->zero_point,
                   fusion.highest_code, table.data(), kCodes);

  const auto run = [table, lookup = kernels.lookup,
                    count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      lookup(table.data(), call.input<uint8_t>(0) + begin, call.output<uint8_t>() + begin,
             end - begin);
    });
  };
  return {.run = run, .kernel = "table int8", .integer = true};
}

std::vector<ValueType> infer_flip_sign(const Site& site) {
  return {{site.dtype(0) == DType::kInt8 ? DType::kUint8 : DType::kInt8, site.dims(0)}};
}

/// int8 codes to uint8 ones that are 128 higher, or back.
Step bind_flip_sign(const Binding& binding) {
  const auto run = [count = element_count(binding.shape(0))](const Call& call) {
    std::transform(call.input<uint8_t>(0), call.input<uint8_t>(0) + count, call.output<uint8_t>(),
                   [](uint8_t code) { return code ^ 0x80; });
  };
  return {.run = run, .integer = true};
}

std::vector<ValueType> infer_split_bytes(const Site& site) {
  return {2, {DType::kUint8, site.dims(0)}};
}

/// uint16 codes to their low bytes and their high bytes.
Step bind_split_bytes(const Binding& binding) {
  const auto run = [count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      const auto* codes = call.input<uint16_t>(0);
      std::copy(codes + begin, codes + end, call.output<uint8_t>(0) + begin);
      std::transform(codes + begin, codes + end, call.output<uint8_t>(1) + begin,
                     [](uint16_t code) { return code >> 8; });
    });
  };
  return {.run = run, .integer = true};
}

std::vector<ValueType> infer_byte_binary(const Site& site) {
  return {{DType::kUint8, broadcast_dims(site.dims(0), site.dims(1))}};
}

/// Which input has just one value for each sample and channel of the other, as the gate of a
/// squeeze-excite has.
std::optional<size_t> channel_operand(const Binding& binding) {
  Shape gate = binding.output_shape();
  if (gate.size() < 3) return {};
  std::fill(gate.begin() + 1, gate.end() - 1, 1);
  for (const size_t side : {0, 1}) {
    if (binding.shape(side) == gate && binding.shape(1 - side) == binding.output_shape())
      return side;
  }
  return {};
}

/// Repeats the gate for many pixels, so that the kernel gets long runs.
Step gated_step(const Binding& binding, const ByteBinary& binary, size_t gate) {
  constexpr int64_t kRunBytes = 2048;
  const int64_t images = binding.output_shape()[0];
  const int64_t channels = binding.output_shape().back();
  const int64_t size = element_count(binding.output_shape()) / images;
  const int64_t run_bytes = std::min(round_up(kRunBytes, channels), size);
  const auto run = [=, kernels = &binding.kernels](const Call& call) {
    auto* repeated = reinterpret_cast<uint8_t*>(call.scratch);
    for (int64_t image = 0; image < images; ++image) {
      kernels->copy_rows(call.input<uint8_t>(gate) + image * channels, 0, repeated, channels,
                         run_bytes / channels, channels);
      call.pool.for_ranges(size, round_up(kTaskElements, run_bytes), [&](int64_t at, int64_t end) {
        for (; at < end; at += run_bytes) {
          const uint8_t* x = call.input<uint8_t>(1 - gate) + image * size + at;
          kernels->elementwise.byte_binary(
              binary, {gate == 0 ? repeated : x}, {gate == 0 ? x : repeated},
              call.output<uint8_t>() + image * size + at, std::min(run_bytes, end - at));
        }
      });
    }
  };
  return {.run = run, .kernel = "elementwise int8", .scratch_bytes = run_bytes, .integer = true};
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
  if (const auto gate = channel_operand(binding)) return gated_step(binding, binary, *gate);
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
      {"bitfold.FlipSign", infer_flip_sign, bind_flip_sign},
      {"bitfold.SplitBytes", infer_split_bytes, bind_split_bytes},
      {"bitfold.Lookup", infer_lookup, bind_lookup},
      {"bitfold.Mul", infer_byte_binary, bind_byte_binary<BinaryOp::kMul>},
      {"bitfold.Sub", infer_byte_binary, bind_byte_binary<BinaryOp::kSub>},
  };
  return kOperators;
}

}  // namespace bitfold
