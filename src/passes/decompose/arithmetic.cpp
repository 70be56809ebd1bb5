// Activations, reductions, normalisations and the windows of signal processing.
#include <array>
#include <limits>
#include <numbers>

#include "ops/arguments.h"
#include "passes/decompose/formula.h"

namespace bitfold {
namespace {

std::string spell_softsign(Formula& f) {
  return f("Div", {f.input(0), f("Add", {f("Abs", {f.input(0)}), f.number(1)})});
}

std::string spell_celu(Formula& f) {
  const std::string alpha = f.attribute("alpha", 1);
  return f("Mul", {f("Elu", {f("Div", {f.input(0), alpha})}), alpha});
}

std::string spell_mish(Formula& f) {
  return f("Mul", {f.input(0), f("Tanh", {f("Softplus", {f.input(0)})})});
}

std::string spell_swish(Formula& f) {
  const std::string& x = f.input(0);
  const auto alpha = f.node.get<float>("alpha", 1);
  return f("Mul", {x, f("Sigmoid", {alpha == 1 ? x : f("Mul", {x, f.number(alpha)})})});
}

std::string spell_swiglu(Formula& f) {
  return f("Mul", {spell_swish(f), f.input(1)});
}

std::string spell_geglu(Formula& f) {
  return f("Mul", {f("Gelu", {f.input(0)}, f.node.attributes), f.input(1)});
}

std::string spell_thresholded_relu(Formula& f) {
  return f("Where", {f("Greater", {f.input(0), f.attribute("alpha", 1)}), f.input(0), f.number(0)});
}

std::string spell_shrink(Formula& f) {
  const std::string x = f.cast(f.input(0), DType::kFloat32);
  const std::string limit = f.attribute("lambd", 0.5F);
  const std::string bias = f.attribute("bias", 0);
  const std::string upper =
      f("Where", {f("Greater", {x, limit}), f("Sub", {x, bias}), f.number(0)});
  return f("CastLike", {f("Where", {f("Less", {x, f("Neg", {limit})}), f("Add", {x, bias}), upper}),
                        f.input(0)});
}

std::string spell_mean(Formula& f) {
  return f("Div", {f("Sum", f.node.inputs), f.number(static_cast<float>(f.node.inputs.size()))});
}

/// The Gemm of opset 29, whose first operand may have any rank.
std::string spell_stacked_gemm(Formula& f) {
  Shape order = first_axes(f.node.get<int64_t>("transA", 0) != 0 ? f.rank(0) : 0);
  if (order.size() > 1) std::swap(order.back(), order[order.size() - 2]);
  const auto scaled = [&](const std::string& x, std::string_view factor) {
    return f.node.get<float>(factor, 1) == 1 ? x : f("Mul", {x, f.attribute(factor, 1)});
  };
  const std::string b =
      f.node.get<int64_t>("transB", 0) != 0 ? f.transpose(f.input(1), {1, 0}) : f.input(1);
  const std::string product = scaled(f("MatMul", {f.transpose(f.input(0), order), b}), "alpha");
  const bool adds = f.has(2) && f.node.get<float>("beta", 1) != 0;
  return adds ? f("Add", {product, scaled(f.input(2), "beta")}) : product;
}

std::string spell_cast_like(Formula& f) {
  if (f.rewrite.type(f.input(1)).dtype == DType::kUndefined) f.dims(1);  // Waits for it.
  return f.cast(f.input(0), f.rewrite.type(f.input(1)).dtype);
}

/// Another reduction, over the node's own axes.
std::string reduced_alike(Formula& f, const char* op, const std::string& x,
                          bool keeps_dims = false) {
  std::vector<std::string> inputs = f.node.inputs;
  inputs[0] = x;
  NameMap<Attribute> attributes = f.node.attributes;
  if (keeps_dims) attributes["keepdims"] = 1;
  return f(op, inputs, attributes);
}

std::string spell_l1(Formula& f) {
  return reduced_alike(f, "ReduceSum", f("Abs", {f.input(0)}));
}

std::string spell_sum_square(Formula& f) {
  return reduced_alike(f, "ReduceSum", f("Mul", {f.input(0), f.input(0)}));
}

std::string spell_l2(Formula& f) {
  return f("CastLike", {f("Sqrt", {f.cast(spell_sum_square(f), DType::kFloat32)}), f.input(0)});
}

std::string spell_log_sum(Formula& f) {
  return f("Log", {reduced_alike(f, "ReduceSum", f.input(0))});
}

/// The greatest value is taken off first, so that exp cannot overflow.
std::string spell_log_sum_exp(Formula& f) {
  constexpr float kMost = std::numeric_limits<float>::max();
  const auto peak = [&](bool keeps_dims) {
    return f("Clip", {reduced_alike(f, "ReduceMax", f.input(0), keeps_dims), f.number(-kMost),
                      f.number(kMost)});
  };
  const std::string terms = f("Exp", {f("Sub", {f.input(0), peak(true)})});
  return f("Add", {f("Log", {reduced_alike(f, "ReduceSum", terms)}), peak(false)});
}

std::string spell_lp_normalization(Formula& f) {
  const auto p = f.node.get<int64_t>("p", 2);
  if (p != 1 && p != 2) bad_input("'p' is {}, not 1 or 2", p);
  const std::string norm =
      f(p == 1 ? "ReduceL1" : "ReduceL2", {f.input(0), f.list({f.node.get<int64_t>("axis", -1)})});
  return f("Div", {f.input(0), f("Max", {norm, f.number(std::numeric_limits<float>::min())})});
}

std::string spell_mean_variance(Formula& f) {
  const std::string axes = f.list(f.node.get<std::vector<int64_t>>("axes", {0, 2, 3}));
  const std::string centred = f("Sub", {f.input(0), f("ReduceMean", {f.input(0), axes})});
  const std::string deviation = f("Sqrt", {f("ReduceMean", {f("Mul", {centred, centred}), axes})});
  return f("Div", {centred, f("Add", {deviation, f.attribute("epsilon", 1e-9F)})});
}

/// Before opset 21 the scale and bias have an entry for each group, and since for each channel.
std::string spell_group_normalization(Formula& f) {
  const std::string& x = f.input(0);
  const int64_t rank = f.rank(0);
  const auto groups = f.node.get<int64_t>("num_groups");
  if (groups < 1 || rank < 2)
    bad_input("cannot make {} groups of {}", groups, dims_text(f.dims(0)));
  const auto for_each_group = [&](float value) {
    return f("Expand", {f.number(value), f.list({groups})});
  };
  const std::string normal =
      f("InstanceNormalization",
        {f.reshape(x, {0, groups, -1}), for_each_group(1), for_each_group(0)},
        {{"epsilon", f.node.get<float>("epsilon", 1e-5F)}});
  Shape along_channels(rank - 1, 1);
  along_channels[0] = -1;
  const std::string per_group = f("Div", {f.size(x, 1), f.list({groups})});
  const auto parameter = [&](size_t index) {
    return f.reshape(f("Expand", {f.reshape(f.input(index), {groups, -1}), per_group}),
                     along_channels);
  };
  return f("Add",
           {f("Mul", {f("Reshape", {normal, f("Shape", {x})}), parameter(1)}), parameter(2)});
}

std::string spell_local_response(Formula& f) {
  constexpr int64_t kWidest = 1024;
  const std::string& x = f.input(0);
  const auto size = f.node.get<int64_t>("size");
  if (size < 1 || size > kWidest) bad_input("'size' is {}, not from 1 to {}", size, kWidest);
  const std::string squares =
      f("Pad", {f("Mul", {x, x}), f.list({(size - 1) / 2, size / 2}), "", f.list({1})});
  std::vector<std::string> shifted;
  for (int64_t i = 0; i < size; ++i) {
    shifted.push_back(
        f.slice(squares, 1, i, i + 1 < size ? i + 1 - size : std::numeric_limits<int64_t>::max()));
  }
  const float weight = f.node.get<float>("alpha", 1e-4F) / static_cast<float>(size);
  const std::string base =
      f("Add", {f("Mul", {f("Sum", shifted), f.number(weight)}), f.attribute("bias", 1)});
  return f("Div", {x, f("Pow", {base, f.attribute("beta", 0.75F)})});
}

/// The sum of `terms[k] cos(2 pi k n / period)`.
std::string cosine_window(Formula& f, const std::vector<float>& terms) {
  const std::string size = f.cast(f.input(0), DType::kInt64);
  const bool is_periodic = f.node.get<int64_t>("periodic", 1) != 0;
  const std::string period =
      f.cast(is_periodic ? size : f("Sub", {size, f.integer(1)}), DType::kFloat32);
  const std::string turns = f("Div", {f.cast(f.positions(size), DType::kFloat32), period});
  std::string sum = f.number(terms[0]);
  for (size_t k = 1; k < terms.size(); ++k) {
    const std::string angle =
        f("Mul", {turns, f.number(static_cast<float>(2 * std::numbers::pi * k))});
    sum = f("Add", {sum, f("Mul", {f("Cos", {angle}), f.number(terms[k])})});
  }
  return f.cast(sum, dtype_from_onnx(f.node.get<int64_t>("output_datatype", 1)));
}

std::string spell_hann(Formula& f) {
  return cosine_window(f, {0.5F, -0.5F});
}

std::string spell_hamming(Formula& f) {
  return cosine_window(f, {f.node.get<float>("alpha", 0.54F), -f.node.get<float>("beta", 0.46F)});
}

std::string spell_blackman(Formula& f) {
  return cosine_window(f, {0.42F, -0.5F, 0.08F});
}

std::string spell_stft(Formula& f) {
  // PyTorch leaves out the last axis of a real signal.
  const std::string x = f.rank(0) == 2 ? f("Unsqueeze", {f.input(0), f.list({2})}) : f.input(0);
  const auto whole = [&](const std::string& value) {
    return f.reshape(f.cast(value, DType::kInt64), {});
  };
  const std::string length = whole(f.has(3)   ? f.input(3)
                                   : f.has(2) ? f.size(f.input(2), 0)
                                              : f.size(x, 1));
  const std::string end = f("Add", {f("Sub", {whole(f.size(x, 1)), length}), f.integer(1)});
  const std::string starts = f.reshape(f("Range", {f.integer(0), end, whole(f.input(1))}), {-1, 1});
  std::string frames = f("Gather", {x, f("Add", {starts, f.positions(length)})}, {{"axis", 1}});
  if (f.has(2)) frames = f("Mul", {frames, f.reshape(f.input(2), {-1, 1})});
  return f("DFT", {frames}, {{"onesided", f.node.get<int64_t>("onesided", 1)}});
}

}  // namespace

std::span<const Decomposition> arithmetic_formulas() {
  static constexpr auto kFormulas = std::to_array<Decomposition>({
      {"Softsign", spell_softsign},
      {"Celu", spell_celu},
      {"Mish", spell_mish},
      {"Swish", spell_swish},
      {"SwiGLU", spell_swiglu},
      {"GeGLU", spell_geglu},
      {"ThresholdedRelu", spell_thresholded_relu},
      {"Shrink", spell_shrink},
      {"Mean", spell_mean},
      {"inner.Gemm", spell_stacked_gemm},
      {"CastLike", spell_cast_like},
      {"ReduceL1", spell_l1},
      {"ReduceL2", spell_l2},
      {"ReduceSumSquare", spell_sum_square},
      {"ReduceLogSum", spell_log_sum},
      {"ReduceLogSumExp", spell_log_sum_exp},
      {"LpNormalization", spell_lp_normalization},
      {"MeanVarianceNormalization", spell_mean_variance},
      {"GroupNormalization", spell_group_normalization},
      {"LRN", spell_local_response},
      {"HannWindow", spell_hann},
      {"HammingWindow", spell_hamming},
      {"BlackmanWindow", spell_blackman},
      {"STFT", spell_stft},
      {"Einsum", spell_einsum},
  });
  return kFormulas;
}

}  // namespace bitfold
