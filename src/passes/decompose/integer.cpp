// The integer operators that other quantizers write. They become float operators between
// DequantizeLinear and QuantizeLinear, the form that lower() puts on the integer kernels.
#include <array>

#include "graph/own_format.h"
#include "ops/arguments.h"
#include "passes/decompose/formula.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// The input at `index`, whose scale and zero point follow it.
std::string dequantized_input(Formula& f, size_t index, int64_t axis = 1) {
  return f("DequantizeLinear", {f.input(index), f.input(index + 1), f.node.input(index + 2)},
           {{"axis", axis}});
}

/// The scale is the input at `index`, and the zero point the next.
std::string quantized_result(Formula& f, const std::string& y, size_t index) {
  return f("QuantizeLinear", {y, f.input(index), f.node.input(index + 1)});
}

std::string dequantized_bias(Formula& f, size_t index) {
  if (!f.has(index)) return "";
  return f("DequantizeLinear", {f.input(index), f("Mul", {f.input(1), f.input(4)})}, {{"axis", 0}});
}

std::string spell_quantized_conv(Formula& f) {
  return quantized_result(
      f,
      f("Conv", {dequantized_input(f, 0), dequantized_input(f, 3, 0), dequantized_bias(f, 8)},
        f.node.attributes),
      6);
}

std::string spell_quantized_matmul(Formula& f) {
  const int64_t columns = f.rank(3) - 1;
  return quantized_result(
      f, f("MatMul", {dequantized_input(f, 0, -2), dequantized_input(f, 3, columns)}), 6);
}

std::string spell_quantized_gemm(Formula& f) {
  const int64_t columns = f.node.get<int64_t>("transB", 0) != 0 ? 0 : 1;
  NameMap<Attribute> attributes = f.node.attributes;
  attributes["beta"] = f.node.get<float>("alpha", 1);
  const std::string y =
      f("Gemm", {dequantized_input(f, 0), dequantized_input(f, 3, columns), dequantized_bias(f, 6)},
        attributes);
  return f.has(7) ? quantized_result(f, y, 7) : y;
}

/// "com.microsoft.QLinearAdd" is Add on `kInputs` quantized inputs, and so on.
template <size_t kInputs>
std::string spell_quantized_namesake(Formula& f) {
  NameMap<Attribute> attributes = f.node.attributes;
  if (f.node.get<int64_t>("channels_last", 0) != 0) bad_input("'channels_last' is not supported");
  if (f.node.get<int64_t>("opset", kOpset) < 13 && f.node.get<int64_t>("axis", -1) != -1 &&
      f.rank(0) != 2) {
    bad_input("it follows an opset before 13; quantize the model at a later one");
  }
  attributes.erase("channels_last");
  attributes.erase("opset");
  std::vector<std::string> inputs;
  for (size_t i = 0; i < kInputs; ++i) inputs.push_back(dequantized_input(f, 3 * i));
  const std::string op = f.node.op.substr(std::string_view("com.microsoft.QLinear").size());
  return quantized_result(f, f(op.c_str(), inputs, attributes), 3 * kInputs);
}

std::string spell_quantized_concat(Formula& f) {
  std::vector<std::string> parts;
  for (size_t i = 2; i < f.node.inputs.size(); i += 3) parts.push_back(dequantized_input(f, i));
  return quantized_result(f, f("Concat", parts, f.node.attributes), 0);
}

std::string spell_dynamic_quantize(Formula& f) {
  const auto extreme = [&](const char* reduction, const char* with_zero) {
    return f(with_zero, {f(reduction, {f.input(0)}, {{"keepdims", 0}}), f.number(0)});
  };
  const std::string low = extreme("ReduceMin", "Min");
  const std::string span = f("Sub", {extreme("ReduceMax", "Max"), low});
  const std::string scale =
      f("Where", {f("Equal", {span, f.number(0)}), f.number(1), f("Div", {span, f.number(255)})});
  const std::string zero_point = f("QuantizeLinear", {f("Neg", {low}), scale});
  f.give(1, scale);
  f.give(2, zero_point);
  return f("QuantizeLinear", {f.input(0), scale, zero_point});
}

/// Exact sums in floats: the first operand is cut into two digits of base 16, so that the sums of
/// each stay below 2^24 for at least 4,000 terms.
std::string spell_integer_product(Formula& f) {
  const bool is_conv = f.node.op == "ConvInteger";
  Shape per_filter(f.rank(1), 1);
  const bool has_row_zeros = !is_conv && f.has(2) && f.rank(2) == 1 && f.rank(0) > 1;
  if (!per_filter.empty()) per_filter[0] = -1;
  const auto centred = [&](size_t index, const Shape& zeros_shape) {
    std::string values = f.cast(f.input(index), DType::kFloat32);
    if (!f.has(index + 2)) return values;
    const std::string zeros = f.cast(f.input(index + 2), DType::kFloat32);
    return f("Sub", {values, zeros_shape.empty() ? zeros : f.reshape(zeros, zeros_shape)});
  };
  const std::string x = centred(0, has_row_zeros ? Shape{-1, 1} : Shape{});
  const std::string weights = centred(1, is_conv ? per_filter : Shape{});
  const auto sums = [&](const std::string& digit) {
    return f.cast(f(is_conv ? "Conv" : "MatMul", {digit, weights}, f.node.attributes),
                  DType::kInt32);
  };
  const std::string high = f("Round", {f("Div", {x, f.number(16)})});
  const std::string low = f("Sub", {x, f("Mul", {high, f.number(16)})});
  return f("Add", {f("Mul", {sums(high), f.constant(Tensor::scalar(int32_t{16}))}), sums(low)});
}

}  // namespace

void recognize_dynamic_layer(Rewrite& rewrite, const Node& node) {
  const bool is_conv = node.op == "ConvInteger";
  if (!is_conv && node.op != "MatMulInteger") return;
  const Links& links = rewrite.links;
  const Node* rounding = links.producer(node.input(0), "DynamicQuantizeLinear");
  const Node* cast = links.sole_consumer(node.outputs[0], "Cast");
  const Node* scaled = cast == nullptr ? nullptr : links.sole_consumer(cast->outputs[0], "Mul");
  const Tensor* weights = rewrite.graph.constant(node.input(1));
  if (rounding == nullptr || scaled == nullptr || weights == nullptr || weights->rank() < 2 ||
      rounding->outputs.size() != 3 || node.input(2) != rounding->outputs[2]) {
    return;
  }
  const auto other = [](const Node& pair, const std::string& one) {
    return pair.input(0) == one ? pair.input(1) : pair.input(1) == one ? pair.input(0) : "";
  };
  const Node* both = links.producer(other(*scaled, cast->outputs[0]), "Mul");
  const std::string scale = both == nullptr ? "" : other(*both, rounding->outputs[1]);
  const Tensor* scales = rewrite.float_constant(scale);
  const std::optional<Dims> dims = rewrite.type(rounding->input(0)).dims;
  if (scales == nullptr || !dims || scales->rank() > 1 || (is_conv && scales->size() != 1)) return;

  Formula f(rewrite, node);
  std::string& x = rewrite.derived[node.op + rounding->outputs[0]];
  if (x.empty()) {
    // The integer convolutions take a range for each sample, which is no coarser than one for all.
    Shape axes = first_axes(std::ssize(*dims));
    if (is_conv) std::erase(axes, 0);
    x = rewrite.add(std::string(kDynamicRoundOp), rounding->outputs[0],
                    {rounding->input(0), f.list(axes), f.number(255)});
  }
  const std::string real_weights = f("DequantizeLinear", {node.input(1), scale, node.input(3)},
                                     {{"axis", is_conv ? 0 : weights->rank() - 1}});
  rewrite.replace(*scaled, is_conv ? "Conv" : "MatMul", {x, real_weights}, node.attributes);
}

std::span<const Decomposition> integer_formulas() {
  static constexpr auto kFormulas = std::to_array<Decomposition>({
      {"QLinearConv", spell_quantized_conv},
      {"QLinearMatMul", spell_quantized_matmul},
      {"DynamicQuantizeLinear", spell_dynamic_quantize},
      {"MatMulInteger", spell_integer_product},
      {"ConvInteger", spell_integer_product},
      {"com.microsoft.QGemm", spell_quantized_gemm},
      {"com.microsoft.QLinearAdd", spell_quantized_namesake<2>},
      {"com.microsoft.QLinearMul", spell_quantized_namesake<2>},
      {"com.microsoft.QLinearAveragePool", spell_quantized_namesake<1>},
      {"com.microsoft.QLinearGlobalAveragePool", spell_quantized_namesake<1>},
      {"com.microsoft.QLinearLeakyRelu", spell_quantized_namesake<1>},
      {"com.microsoft.QLinearSigmoid", spell_quantized_namesake<1>},
      {"com.microsoft.QLinearSoftmax", spell_quantized_namesake<1>},
      {"com.microsoft.QLinearConcat", spell_quantized_concat},
  });
  return kFormulas;
}

}  // namespace bitfold
