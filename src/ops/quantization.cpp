// QuantizeLinear and DequantizeLinear: per tensor, per axis or per block, for every code type.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"
#include "base/convert.h"
#include "numerics/linear.h"
#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/fusion.h"

namespace bitfold {
namespace {

constexpr int64_t kQuantizeGrain = 16384;

Grid grid_of_codes(DType dtype) {
  switch (dtype) {
    case DType::kUint4:
    case DType::kUint8:
    case DType::kUint16:
      return unsigned_grid(bits_of(dtype));
    case DType::kInt4:
    case DType::kInt8:
    case DType::kInt16:
      return signed_grid(bits_of(dtype));
    default:
      bad_input("codes of type {} are not supported", name_of(dtype));
  }
}

bool is_one_scale(const Dims& dims) {
  return dims.empty() || (dims.size() == 1 && dims[0] == 1);
}

int64_t scaled_axis(const Site& site) {
  return resolve_axis(site.node.get<int64_t>("axis", 1), std::ssize(site.dims(0)));
}

void check_scales(const Site& site) {
  if (site.dtype(1) != DType::kFloat32) {
    bad_input("scales of type {} are not supported", name_of(site.dtype(1)));
  }
  const auto disagree = [](const Dims& a, const Dims& b) {
    return a.size() != b.size() ||
           !std::equal(a.begin(), a.end(), b.begin(), std::not_fn(conflict));
  };
  const Dims& scales = site.dims(1);
  if (site.has(2) && disagree(scales, site.dims(2)) &&
      !(is_one_scale(scales) && is_one_scale(site.dims(2)))) {
    bad_input("its scales are {} but its zero points {}", dims_text(scales),
              dims_text(site.dims(2)));
  }
  if (is_one_scale(scales)) return;
  const size_t axis = scaled_axis(site);
  Dims expected{site.dims(0)[axis]};
  if (const auto block = site.node.get<int64_t>("block_size", 0); block > 0) {
    expected = site.dims(0);
    const Dim size = expected[axis];
    expected[axis] =
        size.is_number() ? Dim(size.value() / block + (size.value() % block > 0)) : Dim();
  }
  if (disagree(scales, expected)) {
    bad_input("an input of {} needs scales of {}, not {}", dims_text(site.dims(0)),
              dims_text(expected), dims_text(scales));
  }
}

std::vector<ValueType> infer_quantize(const Site& site) {
  expect_float_first(site);
  check_scales(site);
  const auto declared = site.node.get<int64_t>("output_dtype", 0);
  const DType fallback = declared == 0 ? DType::kUint8 : dtype_from_onnx(declared);
  const DType dtype = site.has(2) ? site.dtype(2) : fallback;
  grid_of_codes(dtype);
  return {{dtype, site.dims(0)}};
}

std::vector<ValueType> infer_dequantize(const Site& site) {
  if (site.dtype(0) != DType::kInt32) grid_of_codes(site.dtype(0));
  if (site.has(2) && site.dtype(2) != site.dtype(0)) {
    bad_input("its codes are {} but its zero points {}", name_of(site.dtype(0)),
              name_of(site.dtype(2)));
  }
  check_scales(site);
  return {{DType::kFloat32, site.dims(0)}};
}

/// Finds each element's scale and zero point, with the input seen as [outer][axis][inner].
class ScaleWalk {
 public:
  explicit ScaleWalk(const Binding& binding)
      : scales_(element_count(binding.shape(1))),
        zero_dtype_(binding.has(2) ? binding.dtype(2) : DType::kUndefined),
        inner_(element_count(binding.shape(0))) {
    if (is_one_scale(binding.dims(1))) return;
    const AroundAxis around = around_axis(binding.shape(0), scaled_axis(binding));
    outer_ = around.outer;
    size_ = around.size;
    inner_ = around.inner;
    block_ = std::clamp<int64_t>(binding.node.get<int64_t>("block_size", 0), 0, size_);
  }

  int64_t scratch_bytes() const { return round_up(scales_ * 4, 64); }

  /// Calls `visit(element, params)` for each element.
  template <class Visit>
  void for_each(const Call& call, const Visit& visit) const {
    const auto* scales = call.input<float>(1);
    auto* zeros = reinterpret_cast<int32_t*>(call.scratch);
    if (zero_dtype_ == DType::kUndefined) {
      std::fill_n(zeros, scales_, 0);
    } else {
      convert(zero_dtype_, call.inputs[2], DType::kInt32, zeros, scales_);
    }
    for (int64_t outer = 0, element = 0; outer < outer_; ++outer) {
      for (int64_t i = 0; i < size_; ++i, element += inner_) {
        if (block_ == 0) {
          const QuantParams params{scales[i], zeros[i]};
          for (int64_t k = 0; k < inner_; ++k) visit(element + k, params);
        } else {
          const int64_t first = (outer * ceil_div(size_, block_) + i / block_) * inner_;
          for (int64_t k = 0; k < inner_; ++k)
            visit(element + k, {scales[first + k], zeros[first + k]});
        }
      }
    }
  }

 private:
  int64_t scales_;
  DType zero_dtype_;
  int64_t outer_ = 1;
  int64_t size_ = 1;
  int64_t inner_;
  int64_t block_ = 0;
};

/// The step of a kernel that takes uint8 codes with one scale.
template <class From, class To, class Kernel>
Step per_tensor_step(const Binding& binding, const Kernel& kernel) {
  return {.run = [kernel, count = element_count(binding.shape(0)),
                  has_zero = binding.has(2)](const Call& call) {
    call.pool.for_ranges(count, kQuantizeGrain, [&](int64_t begin, int64_t end) {
      kernel(call.input<From>(0) + begin, *call.input<float>(1),
             has_zero ? *call.input<uint8_t>(2) : 0, call.output<To>() + begin, end - begin);
    });
  }};
}

/// Blocks of a fixed size and one job a loop, which compilers vectorise.
void quantize_to_words(const float* x, QuantParams params, uint16_t* y, int64_t count) {
  constexpr int64_t kBlock = 256;
  const auto lowest = static_cast<float>(-params.zero_point);
  const auto highest = static_cast<float>(unsigned_grid(16).max - params.zero_point);
  std::array<float, kBlock> steps;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    // In this order of operands, NaN becomes the lowest code.
    for (int64_t i = 0; i < size; ++i) steps[i] = std::max(lowest, x[first + i] / params.scale);
    for (int64_t i = 0; i < size; ++i) steps[i] = std::min(highest, steps[i]);
    for (int64_t i = 0; i < size; ++i) {
      y[first + i] =
          static_cast<uint16_t>(static_cast<int32_t>(round_to_even(steps[i])) + params.zero_point);
    }
  }
}

Step bind_quantize(const Binding& binding) {
  const DType dtype = binding.outputs[0].dtype;
  if (dtype == DType::kUint8 && is_one_scale(binding.dims(1))) {
    return per_tensor_step<float, uint8_t>(
        binding,
        [kernel = binding.kernels.elementwise.quantize, highest = highest_code_of(binding.node)](
            const float* x, float scale, int32_t zero_point, uint8_t* y, int64_t count) {
          kernel(x, scale, zero_point, highest, y, count);
        });
  }
  const int64_t count = element_count(binding.shape(0));
  if (dtype == DType::kUint16 && is_one_scale(binding.dims(1))) {
    return {.run = [count, has_zero = binding.has(2)](const Call& call) {
      const QuantParams params{*call.input<float>(1), has_zero ? *call.input<uint16_t>(2) : 0};
      call.pool.for_ranges(count, kQuantizeGrain, [&](int64_t begin, int64_t end) {
        quantize_to_words(call.input<float>(0) + begin, params, call.output<uint16_t>() + begin,
                          end - begin);
      });
    }};
  }
  const ScaleWalk walk(binding);
  const auto run = [=, grid = grid_of_codes(dtype)](const Call& call) {
    const auto* x = call.input<float>(0);
    auto* codes = reinterpret_cast<int32_t*>(call.scratch + walk.scratch_bytes());
    walk.for_each(call, [&](int64_t i, QuantParams params) {
      codes[i] = std::isnan(x[i] / params.scale) ? grid.min : quantize_value(x[i], params, grid);
    });
    convert(DType::kInt32, codes, dtype, call.outputs[0], count);
  };
  return {.run = run, .scratch_bytes = walk.scratch_bytes() + count * 4};
}

Step bind_dequantize(const Binding& binding) {
  const DType dtype = binding.dtype(0);
  if (dtype == DType::kUint8 && is_one_scale(binding.dims(1))) {
    return per_tensor_step<uint8_t, float>(binding, binding.kernels.elementwise.dequantize);
  }
  const ScaleWalk walk(binding);
  const auto run = [=, count = element_count(binding.shape(0))](const Call& call) {
    auto* y = call.output<float>();
    convert(dtype, call.inputs[0], DType::kFloat32, y, count);
    walk.for_each(call, [&](int64_t i, QuantParams params) {
      y[i] = (y[i] - static_cast<float>(params.zero_point)) * params.scale;
    });
  };
  return {.run = run, .scratch_bytes = walk.scratch_bytes()};
}

}  // namespace

std::span<const Operator> quantization_operators() {
  static constexpr Operator kOperators[] = {
      {"DequantizeLinear", infer_dequantize, bind_dequantize},
      {"QuantizeLinear", infer_quantize, bind_quantize},
  };
  return kOperators;
}

}  // namespace bitfold
