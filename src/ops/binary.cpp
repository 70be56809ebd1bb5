// Arithmetic on two or more inputs, with broadcasting.
#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"
#include "ops/wide.h"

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

Step float_pair_step(const Binding& binding, BinaryOp op) {
  return {[op, kernel = binding.kernels.planes.combine,
           loop = broadcast_loop(binding.shape(0), binding.shape(1), binding.output_shape())](
              const Call& call) {
    loop.for_each_plane(call.pool, [&](StridedLoop::Offsets at, int64_t index, int64_t rows,
                                       int64_t count) {
      kernel(op, {call.input<float>(0) + at.a, loop.rows().a_stride, loop.inner().a_stride == 0},
             {call.input<float>(1) + at.b, loop.rows().b_stride, loop.inner().b_stride == 0},
             call.output<float>() + index, rows, count);
    });
  }};
}

Step combining_step(const Binding& binding, BinaryOp op) {
  const DType dtype = binding.dtype(0);
  if (binding.inputs.size() == 1) return {};
  if (binding.inputs.size() == 2 && dtype == DType::kFloat32) return float_pair_step(binding, op);
  const PairRun run = arithmetic_run(binding.kernels, op, dtype);
  if (binding.inputs.size() == 2) return pairwise_step(binding, run);
  const Shape shape = binding.output_shape();
  std::vector<PairLoop> loops;
  for (size_t i = 1; i < binding.inputs.size(); ++i) {
    loops.push_back({broadcast_loop(i == 1 ? binding.shape(0) : shape, binding.shape(i), shape),
                     {dtype, dtype, dtype},
                     run});
  }
  return {[loops](const Call& call) {
    for (size_t i = 0; i < loops.size(); ++i) {
      loops[i](i == 0 ? call.inputs[0] : call.outputs[0], call.inputs[i + 1], call);
    }
  }};
}

template <BinaryOp kOp>
Step bind_arithmetic(const Binding& binding) {
  return combining_step(binding, kOp);
}

std::vector<ValueType> infer_pair(const Site& site) {
  expect_two_inputs(site);
  return infer_variadic(site);
}

/// The result has the sign of `a` if the quotient is truncated, and else that of `b`.
template <class T>
T modulo(T a, T b, bool truncates) {
  T rest = 0;
  if constexpr (std::is_floating_point_v<T>) {
    rest = std::fmod(a, b);
    if (!truncates && rest == 0) return std::copysign(rest, b);
  } else {
    if (b == 0) bad_input("an integer is divided by zero");
    if (std::is_unsigned_v<T> || b != T(-1)) rest = a % b;
  }
  return truncates || rest == 0 || (rest > 0) == (b > 0) ? rest : rest + b;
}

Step bind_mod(const Binding& binding) {
  const bool truncates = binding.node.get<int64_t>("fmod", 0) != 0;
  return pairwise_step(binding, visit_wide(binding.dtype(0), [&]<class T>(T) {
                         return pair_run<T>(pair_types(binding),
                                            [=](T a, T b) { return modulo(a, b, truncates); });
                       }));
}

std::vector<ValueType> infer_pow(const Site& site) {
  expect_two_inputs(site);
  return {{site.dtype(0), broadcast_dims(site.dims(0), site.dims(1))}};
}

/// The powers that normalisations and GELU use, and fractional ones; absent for others.
std::optional<Step> bind_common_power(const Binding& binding) {
  const Tensor* given = binding.inputs[1].constant;
  if (binding.dtype(0) != DType::kFloat32 || given == nullptr || given->size() != 1) {
    return std::nullopt;
  }
  const double exponent = given->to_vector<double>()[0];
  const bool is_fraction = std::isfinite(exponent) && exponent != std::trunc(exponent);
  if (!is_fraction && exponent != 2 && exponent != 3) return std::nullopt;
  const ElementwiseKernels* kernels = &binding.kernels.elementwise;
  return Step{[=, count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      const float* x = call.input<float>(0) + begin;
      float* y = call.output<float>() + begin;
      const int64_t size = end - begin;
      if (!is_fraction) {
        kernels->binary(BinaryOp::kMul, {x}, {x}, y, size);
        if (exponent == 3) kernels->binary(BinaryOp::kMul, {y}, {x}, y, size);
      } else if (exponent == 0.5) {
        kernels->unary({UnaryOp::kSqrt}, x, y, size);
      } else {
        const auto factor = static_cast<float>(exponent);
        kernels->unary({UnaryOp::kLog}, x, y, size);
        kernels->binary(BinaryOp::kMul, {y}, {&factor, true}, y, size);
        kernels->unary({UnaryOp::kExp}, y, y, size);
      }
    });
  }};
}

/// Base and exponent may be of any two types, so they meet in double precision.
Step bind_pow(const Binding& binding) {
  if (std::optional<Step> step = bind_common_power(binding)) return std::move(*step);
  return pairwise_step(binding, pair_run<double>(pair_types(binding), [](double a, double b) {
                         return std::pow(a, b);
                       }));
}

}  // namespace

std::span<const Operator> binary_operators() {
  static constexpr std::array kOperators{
      Operator{"Add", infer_arithmetic<std::plus<>>, bind_arithmetic<BinaryOp::kAdd>},
      Operator{"Sub", infer_arithmetic<std::minus<>>, bind_arithmetic<BinaryOp::kSub>},
      Operator{"Mul", infer_arithmetic<std::multiplies<>>, bind_arithmetic<BinaryOp::kMul>},
      Operator{"Div", infer_arithmetic<std::divides<>>, bind_arithmetic<BinaryOp::kDiv>},
      Operator{"Sum", infer_variadic, bind_arithmetic<BinaryOp::kAdd>},
      Operator{"Min", infer_variadic, bind_arithmetic<BinaryOp::kMin>},
      Operator{"Max", infer_variadic, bind_arithmetic<BinaryOp::kMax>},
      Operator{"PRelu", infer_pair, bind_arithmetic<BinaryOp::kPRelu>},
      Operator{"Mod", infer_pair, bind_mod},
      Operator{"Pow", infer_pow, bind_pow},
  };
  return kOperators;
}

}  // namespace bitfold
