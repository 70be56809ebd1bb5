// Quantization with ranges that are measured at run time. The model's DynamicRound gives floats;
// bitfold.DynamicQuantize takes the same inputs, and gives the codes and a DynamicRange per slice.
#include "ops/dynamic.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "graph/own_format.h"
#include "numerics/linear.h"
#include "ops/arguments.h"
#include "ops/families.h"

namespace bitfold {
namespace {

/// How many leading axes tell the slices apart.
int64_t slice_axes(const Site& site) {
  const int64_t rank = std::ssize(site.dims(0));
  const std::vector<bool> reduced = axis_mask(site.constant(1).to_vector<int64_t>(), rank);
  if (rank == 0 || !reduced.back() || !std::is_sorted(reduced.begin(), reduced.end())) {
    bad_input("its axes must be the last ones");
  }
  return std::count(reduced.begin(), reduced.end(), false);
}

int32_t highest_code(const Site& site) {
  const std::vector<int32_t> highest = site.constant(2).to_vector<int32_t>();
  if (highest.size() != 1 || highest[0] < 1 || highest[0] > 255) {
    bad_input("its highest code must be one number from 1 to 255");
  }
  return highest[0];
}

std::vector<ValueType> infer_dynamic_round(const Site& site) {
  expect_float_first(site);
  if (site.has(kDynamicNormGain) || site.has(kDynamicFactors)) bad_input("it has too many inputs");
  slice_axes(site);
  highest_code(site);
  return {{DType::kFloat32, site.dims(0)}};
}

std::vector<ValueType> infer_dynamic_quantize(const Site& site) {
  Dim slices = 1;
  for (int64_t axis = 0; axis < slice_axes(site); ++axis) slices = slices * site.dims(0)[axis];
  return {{DType::kUint8, site.dims(0)}, {DType::kFloat32, Dims{slices, 2}}, site.type(0)};
}

DynamicRange quantize_slice(const ElementwiseKernels& kernels, const float* x, int32_t highest,
                            uint8_t* codes, int64_t size) {
  const Extremes range = kernels.extremes(x, size);
  const float scale = std::max((range.high - range.low) / static_cast<float>(highest), kMinScale);
  // Infinite inputs make this NaN, which the comparison turns into 0.
  const float below = round_to_even(-range.low / scale);
  const auto zero = static_cast<int32_t>(below > 0 ? below : 0);
  kernels.quantize(x, scale, zero, highest, codes, size);
  return {scale, zero};
}

const float* floats_or_null(const Binding& binding, size_t input) {
  return binding.has(input) ? binding.constant(input).values<float>().data() : nullptr;
}

Step bind_dynamic(const Binding& binding) {
  constexpr int64_t kGrainElements = 8192;
  const Shape shape = binding.shape(kDynamicValues);
  const int64_t slices = element_count(std::span(shape).first(slice_axes(binding)));
  const int64_t size = element_count(shape) / slices;
  const bool to_floats = binding.node.op == kDynamicRoundOp;
  const RowNorm norm{
      binding.node.get<int64_t>("centered", 0) != 0, binding.node.get<float>("epsilon", 0),
      floats_or_null(binding, kDynamicNormGain), floats_or_null(binding, kDynamicNormOffset)};
  const float* factors = floats_or_null(binding, kDynamicFactors);
  const bool stages = norm.gain != nullptr || factors != nullptr;
  const int64_t thread_bytes = round_up(stages ? 4 * size : (to_floats ? size : 0), 64);

  const auto run_slice = [=, kernels = &binding.kernels, highest = highest_code(binding)](
                             const Call& call, int64_t slice, std::byte* scratch) {
    const ElementwiseKernels& loops = kernels->elementwise;
    const int64_t at = slice * size;
    const float* x = call.input<float>(kDynamicValues) + at;
    auto* staged = reinterpret_cast<float*>(scratch);
    if (norm.gain != nullptr) {
      float* normalized = call.outputs.size() > 2 ? call.output<float>(2) + at : staged;
      kernels->rows.normalize(norm, std::exchange(x, normalized), normalized, size);
    }
    if (factors != nullptr) {
      loops.binary(BinaryOp::kMul, {std::exchange(x, staged)}, {factors}, staged, size);
    }
    auto* codes = to_floats ? reinterpret_cast<uint8_t*>(scratch) : call.output<uint8_t>() + at;
    const DynamicRange range = quantize_slice(loops, x, highest, codes, size);
    if (to_floats) {
      loops.dequantize(codes, range.scale, range.zero_point, call.output<float>() + at, size);
    } else {
      call.output<DynamicRange>(1)[slice] = range;
    }
  };
  const int64_t grain = ceil_div(kGrainElements, std::max<int64_t>(size, 1));
  const auto run = [=](const Call& call) {
    call.pool.for_each(ceil_div(slices, grain), [&](int64_t task, int thread) {
      for (int64_t slice = task * grain; slice < std::min((task + 1) * grain, slices); ++slice) {
        run_slice(call, slice, call.scratch + thread * thread_bytes);
      }
    });
  };
  return {.run = run,
          .kernel = norm.gain != nullptr ? "normalize, quantize" : "",
          .scratch_bytes = binding.threads * thread_bytes};
}

}  // namespace

std::span<const Operator> dynamic_operators() {
  static constexpr Operator kOperators[] = {
      {kDynamicRoundOp, infer_dynamic_round, bind_dynamic},
      {"bitfold.DynamicQuantize", infer_dynamic_quantize, bind_dynamic},
  };
  return kOperators;
}

}  // namespace bitfold
