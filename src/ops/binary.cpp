// Add, Sub, Mul, Div, Min, Max and Pow, with broadcasting.
#include <array>
#include <cmath>

#include "base/convert.h"
#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"
#include "ops/scalar_math.h"

namespace bitfold {
namespace {

void expect_two_inputs(const Site& site) {
  if (site.inputs.size() != 2) bad_input("takes 2 inputs, not {}", site.inputs.size());
}

std::vector<ValueType> infer_variadic(const Site& site) {
  Dims dims = site.dims(0);
  for (size_t i = 1; i < site.inputs.size(); ++i) {
    expect_type_of_first(site, i);
    dims = broadcast_dims(dims, site.dims(i));
  }
  return {{site.dtype(0), std::move(dims)}};
}

/// `Operation` is the same arithmetic on sizes.
template <class Operation>
std::vector<ValueType> infer_arithmetic(const Site& site) {
  expect_two_inputs(site);
  std::vector<ValueType> outputs = infer_variadic(site);
  const std::optional<Dims>& a = site.type(0).elements;
  const std::optional<Dims>& b = site.type(1).elements;
  if (a && b) {
    Dims& elements = outputs[0].elements.emplace(element_count(outputs[0].shape()));
    for (size_t i = 0; i < elements.size(); ++i) {
      elements[i] = Operation()((*a)[i % a->size()], (*b)[i % b->size()]);
    }
  }
  return outputs;
}

/// Combines inputs of one element type, as `loop` pairs their elements.
using CombineArrays = void (*)(const ElementwiseKernels& kernels, const BroadcastLoop& loop,
                               const void* a, const void* b, const Call& call);

template <BinaryOp kOp, class T>
void combine_arrays(const ElementwiseKernels& kernels, const BroadcastLoop& loop, const void* a,
                    const void* b, const Call& call) {
  loop.for_each(call.pool, [&](int64_t a_offset, bool a_repeated, int64_t b_offset, bool b_repeated,
                               int64_t y_offset, int64_t count) {
    combine_streams<kOp, T>(kernels, {static_cast<const T*>(a) + a_offset, a_repeated},
                            {static_cast<const T*>(b) + b_offset, b_repeated},
                            call.output<T>() + y_offset, count);
  });
}

Step combining_step(const Binding& binding, CombineArrays combine_pair) {
  const ElementwiseKernels* kernels = &binding.kernels.elementwise;
  if (binding.inputs.size() == 1) return {};
  if (binding.inputs.size() == 2) {
    return {[=, loop = BroadcastLoop(binding.shape(0), binding.shape(1))](const Call& call) {
      combine_pair(*kernels, loop, call.inputs[0], call.inputs[1], call);
    }};
  }
  // The first two need not have the whole shape between them, so the first is expanded to it.
  const StridedLoop first = expansion_loop(binding.shape(0), binding.output_shape());
  std::vector<BroadcastLoop> others;
  for (size_t i = 1; i < binding.inputs.size(); ++i) {
    others.emplace_back(binding.output_shape(), binding.shape(i));
  }
  return {[=, bytes = addressable_bytes(binding.dtype(0))](const Call& call) {
    copy_strided(first, bytes, call.inputs[0], call.outputs[0], call.pool);
    for (size_t i = 0; i < others.size(); ++i) {
      combine_pair(*kernels, others[i], call.outputs[0], call.inputs[i + 1], call);
    }
  }};
}

template <BinaryOp kOp>
Step bind_arithmetic(const Binding& binding) {
  return step_for_number_type(binding.dtype(0), [&]<class T>(T) {
    return combining_step(binding, combine_arrays<kOp, T>);
  });
}

std::vector<ValueType> infer_pow(const Site& site) {
  expect_two_inputs(site);
  return {{site.dtype(0), broadcast_dims(site.dims(0), site.dims(1))}};
}

/// The powers that normalisations and GELU use; absent for others.
std::optional<Step> bind_common_power(const Binding& binding) {
  const Tensor* given = binding.inputs[1].constant;
  if (binding.dtype(0) != DType::kFloat32 || given == nullptr || given->size() != 1) {
    return std::nullopt;
  }
  const double exponent = given->to_vector<double>()[0];
  if (exponent != 0.5 && exponent != 2 && exponent != 3) return std::nullopt;
  const ElementwiseKernels* kernels = &binding.kernels.elementwise;
  return Step{[=, count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      const float* x = call.input<float>(0) + begin;
      float* y = call.output<float>() + begin;
      if (exponent == 0.5) kernels->unary({UnaryOp::kSqrt}, x, y, end - begin);
      if (exponent >= 2) kernels->binary(BinaryOp::kMul, {x}, {x}, y, end - begin);
      if (exponent == 3) kernels->binary(BinaryOp::kMul, {y}, {x}, y, end - begin);
    });
  }};
}

/// Base and exponent may be of any two types, so they meet in double precision.
Step bind_pow(const Binding& binding) {
  if (std::optional<Step> step = bind_common_power(binding)) return std::move(*step);
  const BroadcastLoop loop(binding.shape(0), binding.shape(1));
  const std::array dtypes{binding.dtype(0), binding.dtype(1)};
  const std::array bytes{addressable_bytes(dtypes[0]), addressable_bytes(dtypes[1])};
  return {[=](const Call& call) {
    loop.for_each(call.pool, [&](int64_t a_offset, bool a_repeated, int64_t b_offset,
                                 bool b_repeated, int64_t y_offset, int64_t count) {
      constexpr int64_t kChunk = 128;
      std::array<std::array<double, kChunk>, 2> values;
      for (int64_t begin = 0; begin < count; begin += kChunk) {
        const int64_t size = std::min(kChunk, count - begin);
        const auto load = [&](size_t input, int64_t offset, bool repeated) {
          const std::byte* x = call.input<std::byte>(input) + offset * bytes[input];
          convert(dtypes[input], repeated ? x : x + begin * bytes[input], DType::kFloat64,
                  values[input].data(), repeated ? 1 : size);
          if (repeated) values[input].fill(values[input][0]);
        };
        load(0, a_offset, a_repeated);
        load(1, b_offset, b_repeated);
        for (int64_t i = 0; i < size; ++i) values[0][i] = std::pow(values[0][i], values[1][i]);
        convert(DType::kFloat64, values[0].data(), dtypes[0],
                call.output<std::byte>() + (y_offset + begin) * bytes[0], size);
      }
    });
  }};
}

}  // namespace

std::span<const Operator> binary_operators() {
  static constexpr std::array kOperators{
      Operator{"Add", infer_arithmetic<std::plus<>>, bind_arithmetic<BinaryOp::kAdd>},
      Operator{"Sub", infer_arithmetic<std::minus<>>, bind_arithmetic<BinaryOp::kSub>},
      Operator{"Mul", infer_arithmetic<std::multiplies<>>, bind_arithmetic<BinaryOp::kMul>},
      Operator{"Div", infer_arithmetic<std::divides<>>, bind_arithmetic<BinaryOp::kDiv>},
      Operator{"Min", infer_variadic, bind_arithmetic<BinaryOp::kMin>},
      Operator{"Max", infer_variadic, bind_arithmetic<BinaryOp::kMax>},
      Operator{"Pow", infer_pow, bind_pow},
  };
  return kOperators;
}

}  // namespace bitfold
