// Activations, and other functions of one element.
#include "ops/unary.h"

#include <array>
#include <cmath>
#include <limits>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/scalar_math.h"
#include "ops/wide.h"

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
  return visit_dtype(binding.dtype(0), [&]<class T>(T) {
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

/// Neg, Abs and Sign, which also take integers.
Step bind_signed_function(const Binding& binding) {
  const bool is_sign = binding.node.op == "Sign";
  const bool is_neg = binding.node.op == "Neg";
  if (binding.dtype(0) == DType::kFloat32 && !is_sign) return bind_float_function(binding);
  return in_wide_type(binding, visit_wide(binding.dtype(0), [&]<class T>(T) {
                        return each_element_step<T>(binding, [=](T x) -> T {
                          if (is_sign) return x > 0 ? 1 : x < T{0} ? T(-1) : x;
                          return is_neg || x < T{0} ? combine<BinaryOp::kMul>(x, T(-1)) : x;
                        });
                      }));
}

Step library_function_step(const Binding& binding, float (*function)(float)) {
  expect_float_first(binding);
  return each_element_step<float>(binding, function);
}

template <float (*kFunction)(float)>
Step bind_library_function(const Binding& binding) {
  return library_function_step(binding, kFunction);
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
  if (op == "Gelu") {
    const auto form = node.get<std::string>("approximate", "none");
    if (form != "none" && form != "tanh")
      bad_input("'approximate' is '{}', not none or tanh", form);
    return Unary{form == "none" ? UnaryOp::kGelu : UnaryOp::kGeluTanh};
  }
  if (op == "Sigmoid") return Unary{UnaryOp::kSigmoid};
  if (op == "bitfold.Swish") return Unary{UnaryOp::kSwish};
  if (op == "Tanh") return Unary{UnaryOp::kTanh};
  if (op == "Exp") return Unary{UnaryOp::kExp};
  if (op == "Sqrt") return Unary{UnaryOp::kSqrt};
  if (op == "Abs") return Unary{UnaryOp::kAbs};
  if (op == "Neg") return Unary{UnaryOp::kNeg};
  if (op == "Reciprocal") return Unary{UnaryOp::kReciprocal};
  if (op == "Log") return Unary{UnaryOp::kLog};
  if (op == "Erf") return Unary{UnaryOp::kErf};
  if (op == "Floor") return Unary{UnaryOp::kFloor};
  if (op == "Ceil") return Unary{UnaryOp::kCeil};
  if (op == "Round") return Unary{UnaryOp::kRound};
  if (op == "Softplus") return Unary{UnaryOp::kSoftplus};
  if (op == "Elu") return Unary{UnaryOp::kElu, node.get<float>("alpha", 1), 1};
  if (op == "Selu") {
    return Unary{UnaryOp::kElu, node.get<float>("alpha", 1.67326319F),
                 node.get<float>("gamma", 1.05070102F)};
  }
  return std::nullopt;
}

std::span<const Operator> unary_operators() {
  static constexpr std::array kOperators{
      Operator{"Relu", infer_unary, bind_clamp},
      Operator{"Clip", infer_clip, bind_clamp},
      Operator{"LeakyRelu", infer_unary, bind_float_function},
      Operator{"HardSigmoid", infer_unary, bind_float_function},
      Operator{"HardSwish", infer_unary, bind_float_function},
      Operator{"Gelu", infer_unary, bind_float_function},
      Operator{"Sigmoid", infer_unary, bind_float_function},
      Operator{"bitfold.Swish", infer_unary, bind_float_function},
      Operator{"Tanh", infer_unary, bind_float_function},
      Operator{"Exp", infer_unary, bind_float_function},
      Operator{"Sqrt", infer_unary, bind_float_function},
      Operator{"Reciprocal", infer_unary, bind_float_function},
      Operator{"Log", infer_unary, bind_float_function},
      Operator{"Erf", infer_unary, bind_float_function},
      Operator{"Floor", infer_unary, bind_float_function},
      Operator{"Ceil", infer_unary, bind_float_function},
      Operator{"Round", infer_unary, bind_float_function},
      Operator{"Softplus", infer_unary, bind_float_function},
      Operator{"Elu", infer_unary, bind_float_function},
      Operator{"Selu", infer_unary, bind_float_function},
      Operator{"Neg", infer_unary, bind_signed_function},
      Operator{"Abs", infer_unary, bind_signed_function},
      Operator{"Sign", infer_unary, bind_signed_function},
      Operator{"Sin", infer_unary, bind_library_function<sinf>},
      Operator{"Cos", infer_unary, bind_library_function<cosf>},
      Operator{"Tan", infer_unary, bind_library_function<tanf>},
      Operator{"Asin", infer_unary, bind_library_function<asinf>},
      Operator{"Acos", infer_unary, bind_library_function<acosf>},
      Operator{"Atan", infer_unary, bind_library_function<atanf>},
      Operator{"Sinh", infer_unary, bind_library_function<sinhf>},
      Operator{"Cosh", infer_unary, bind_library_function<coshf>},
      Operator{"Asinh", infer_unary, bind_library_function<asinhf>},
      Operator{"Acosh", infer_unary, bind_library_function<acoshf>},
      Operator{"Atanh", infer_unary, bind_library_function<atanhf>},
  };
  return kOperators;
}

}  // namespace bitfold
