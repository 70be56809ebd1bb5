// Activations, and other functions of one element.
#include "ops/unary.h"

#include <array>
#include <limits>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/scalar_math.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

std::optional<float> clip_bound(const Node& node, size_t index, const Tensor* value, float open) {
  if (node.input(index).empty()) return open;
  if (value == nullptr || value->dtype() != DType::kFloat32 || value->size() != 1) {
    return std::nullopt;
  }
  return value->values<float>()[0];
}

/// As ONNX has it, a lower bound above the upper one gives way.
Unary clip_between(float low, float high) {
  return {UnaryOp::kClip, std::min(low, high), high};
}

std::vector<ValueType> infer_unary(const Site& site) {
  unary_of(site.node, nullptr, nullptr);  // Rejects attributes of the wrong type.
  return {{site.dtype(0), site.dims(0)}};
}

std::vector<ValueType> infer_clip(const Site& site) {
  expect_scalar_like_first(site, 1);
  expect_scalar_like_first(site, 2);
  return infer_unary(site);
}

/// The step that calls `run(call, x, y, count)` on each task's part of the first input.
template <class T, class Run>
Step mapping_step(const Binding& binding, const Run& run) {
  return {[run, count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      run(call, call.input<T>(0) + begin, call.output<T>() + begin, end - begin);
    });
  }};
}

Step bind_float_function(const Binding& binding) {
  const std::optional<Unary> unary = unary_of(binding.node, nullptr, nullptr);
  if (!unary) fail("it has no kernel");
  expect_float_first(binding);
  return mapping_step<float>(
      binding, [unary = *unary, kernel = binding.kernels.elementwise.unary](
                   const Call&, const float* x, float* y, int64_t n) { kernel(unary, x, y, n); });
}

/// Clip and Relu, which also take integers.
Step bind_clamp(const Binding& binding) {
  const ElementwiseKernels* kernels = &binding.kernels.elementwise;
  const bool is_relu = binding.node.op == "Relu";
  const bool has_low = !is_relu && binding.has(1);
  const bool has_high = !is_relu && binding.has(2);
  return step_for_number_type(binding.dtype(0), [&]<class T>(T) {
    const T floor = is_relu ? T{0} : neutral_value<BinaryOp::kMax, T>();
    return mapping_step<T>(binding, [=](const Call& call, const T* x, T* y, int64_t count) {
      const T low = has_low ? *call.input<T>(1) : floor;
      const T high = has_high ? *call.input<T>(2) : neutral_value<BinaryOp::kMin, T>();
      if constexpr (std::is_same_v<T, float>) {
        kernels->unary(clip_between(low, high), x, y, count);
      } else {
        for (int64_t i = 0; i < count; ++i) y[i] = std::min(std::max(x[i], low), high);
      }
    });
  });
}

Step bind_neg(const Binding& binding) {
  const ElementwiseKernels* kernels = &binding.kernels.elementwise;
  return step_for_number_type(binding.dtype(0), [&]<class T>(T) {
    return mapping_step<T>(binding, [=](const Call&, const T* x, T* y, int64_t count) {
      const auto minus_one = static_cast<T>(-1);
      combine_streams<BinaryOp::kMul, T>(*kernels, {x}, {&minus_one, true}, y, count);
    });
  });
}

}  // namespace

std::optional<Unary> unary_of(const Node& node, const Tensor* second_input,
                              const Tensor* third_input) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::string_view op = node.op;
  if (op == "Relu") return clip_between(0, kInfinity);
  if (op == "Clip") {
    const std::optional<float> low = clip_bound(node, 1, second_input, -kInfinity);
    const std::optional<float> high = clip_bound(node, 2, third_input, kInfinity);
    if (low && high) return clip_between(*low, *high);
  }
  if (op == "LeakyRelu") return Unary{UnaryOp::kLeakyRelu, node.get<float>("alpha", 0.01F)};
  if (op == "HardSigmoid") {
    return Unary{UnaryOp::kHardSigmoid, node.get<float>("alpha", 0.2F),
                 node.get<float>("beta", 0.5F)};
  }
  if (op == "HardSwish") return Unary{UnaryOp::kHardSwish};
  if (op == "Sigmoid") return Unary{UnaryOp::kSigmoid};
  if (op == "Tanh") return Unary{UnaryOp::kTanh};
  if (op == "Exp") return Unary{UnaryOp::kExp};
  if (op == "Sqrt") return Unary{UnaryOp::kSqrt};
  return std::nullopt;
}

std::span<const Operator> unary_operators() {
  static constexpr std::array kOperators{
      Operator{"Relu", infer_unary, bind_clamp},
      Operator{"Clip", infer_clip, bind_clamp},
      Operator{"LeakyRelu", infer_unary, bind_float_function},
      Operator{"HardSigmoid", infer_unary, bind_float_function},
      Operator{"HardSwish", infer_unary, bind_float_function},
      Operator{"Sigmoid", infer_unary, bind_float_function},
      Operator{"Tanh", infer_unary, bind_float_function},
      Operator{"Exp", infer_unary, bind_float_function},
      Operator{"Sqrt", infer_unary, bind_float_function},
      Operator{"Neg", infer_unary, bind_neg},
  };
  return kOperators;
}

}  // namespace bitfold
