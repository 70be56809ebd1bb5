// Quantization with ranges that are measured at run time. The model's DynamicRound gives floats;
// bitfold.DynamicQuantize takes the same inputs, and gives the codes and a DynamicRange per slice.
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
  slice_axes(site);
  highest_code(site);
  return {{DType::kFloat32, site.dims(0)}};
}

std::vector<ValueType> infer_dynamic_quantize(const Site& site) {
  Dim slices = 1;
  for (int64_t axis = 0; axis < slice_axes(site); ++axis) slices = slices * site.dims(0)[axis];
  return {{DType::kUint8, site.dims(0)}, {DType::kFloat32, Dims{slices, 2}}};
}

template <bool kToFloats>
Step bind_dynamic(const Binding& binding) {
  constexpr int64_t kGrainElements = 16384;
  const Shape shape = binding.shape(0);
  const int64_t count = element_count(shape);
  const int64_t slices = element_count(std::span(shape).first(slice_axes(binding)));
  const int64_t size = count / slices;
  const auto run = [=, kernels = binding.kernels.elementwise,
                    highest = highest_code(binding)](const Call& call) {
    auto* codes = static_cast<uint8_t*>(kToFloats ? call.scratch : call.outputs[0]);
    call.pool.for_ranges(slices, ceil_div(kGrainElements, std::max<int64_t>(size, 1)),
                         [&](int64_t begin, int64_t end) {
                           for (int64_t slice = begin; slice < end; ++slice) {
                             const float* x = call.input<float>(0) + slice * size;
                             const Extremes range = kernels.extremes(x, size);
                             const float scale = std::max(
                                 (range.high - range.low) / static_cast<float>(highest), kMinScale);
                             // Infinite inputs make this NaN, which the comparison turns into 0.
                             const float below = round_to_even(-range.low / scale);
                             const auto zero = static_cast<int32_t>(below > 0 ? below : 0);
                             kernels.quantize(x, scale, zero, highest, codes + slice * size, size);
                             if constexpr (kToFloats) {
                               kernels.dequantize(codes + slice * size, scale, zero,
                                                  call.output<float>() + slice * size, size);
                             } else {
                               call.output<DynamicRange>(1)[slice] = {scale, zero};
                             }
                           }
                         });
  };
  return {.run = run, .scratch_bytes = kToFloats ? count : 0};
}

}  // namespace

std::span<const Operator> dynamic_operators() {
  static constexpr Operator kOperators[] = {
      {kDynamicRoundOp, infer_dynamic_round, bind_dynamic<true>},
      {"bitfold.DynamicQuantize", infer_dynamic_quantize, bind_dynamic<false>},
  };
  return kOperators;
}

}  // namespace bitfold
