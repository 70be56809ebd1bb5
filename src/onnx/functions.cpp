#include "onnx/functions.h"

#include <algorithm>

#include "graph/own_format.h"
#include "numerics/linear.h"

namespace bitfold::onnx {
namespace {

class FunctionBuilder {
 public:
  FunctionBuilder(std::initializer_list<const char*> inputs) {
    for (const char* input : inputs) body_.inputs.push_back({input});
  }

  std::string operator()(std::string op, std::vector<std::string> inputs,
                         NameMap<Attribute> attributes = {}) {
    std::string output = fmt::format("v{}", body_.nodes.size());
    body_.nodes.push_back({std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }
  std::string operator()(Tensor value) {
    return (*this)("Constant", {}, {{"value", std::move(value)}});
  }

  Graph returning(const std::string& output) {
    body_.outputs.push_back({output});
    return body_;
  }

 private:
  Graph body_;
};

/// Each row of the packed tensor holds eight labels, and each label lies within two of its bytes.
Graph decode_body(int bits) {
  std::vector<int32_t> lower(8);
  std::vector<int32_t> upper(8);
  std::vector<int32_t> divisors(8);
  for (int label = 0; label < 8; ++label) {
    lower[label] = label * bits / 8;
    upper[label] = std::min(lower[label] + 1, bits - 1);
    divisors[label] = 1 << (label * bits % 8);
  }
  FunctionBuilder f{"packed", "table", "shape"};
  const auto bytes = f("Cast", {"packed"}, {{"to", static_cast<int64_t>(DType::kInt32)}});
  auto words = f("Gather", {bytes, f(Tensor::vector(lower))}, {{"axis", 1}});
  if (8 % bits != 0) {
    const auto next = f("Gather", {bytes, f(Tensor::vector(upper))}, {{"axis", 1}});
    words = f("Add", {words, f("Mul", {next, f(Tensor::scalar<int32_t>(256))})});
  }
  const auto fields = f("Div", {words, f(Tensor::vector(divisors))});
  const auto labels = f("Mod", {fields, f(Tensor::scalar<int32_t>(1 << bits))});
  const auto flat = f("Reshape", {labels, f(Tensor::vector<int64_t>({-1}))});
  const auto used = f("Slice", {flat, f(Tensor::vector<int64_t>({0})), f("ReduceProd", {"shape"})});
  return f.returning(f("Reshape", {f("Gather", {"table", used}), "shape"}));
}

Graph dynamic_round_body() {
  FunctionBuilder f{"x", "axes", "highest"};
  const auto zero = f(Tensor::scalar(0.0F));
  const auto low = f("Min", {f("ReduceMin", {"x", "axes"}), zero});
  const auto high = f("Max", {f("ReduceMax", {"x", "axes"}), zero});
  const auto step = f("Div", {f("Sub", {high, low}), "highest"});
  const auto scale = f("Max", {step, f(Tensor::scalar(kMinScale))});
  const auto lowest = f("Round", {f("Div", {low, scale})});
  const auto steps = f("Sub", {f("Round", {f("Div", {"x", scale})}), lowest});
  const auto codes = f("Clip", {steps, zero, "highest"});
  return f.returning(f("Mul", {f("Add", {codes, lowest}), scale}));
}

Graph int8_attention_body() {
  FunctionBuilder f{"q", "k", "v", "bias", "scale"};
  const auto last = f(Tensor::vector<int64_t>({-1}));
  const auto rows = f(Tensor::vector<int64_t>({-2}));
  const auto least = f(Tensor::scalar(1e-30F));
  struct Rounded {
    std::string codes;
    std::string step;
  };
  const auto round = [&](const std::string& x, const std::string& axis, float highest) {
    const auto peak = f("Max", {f("ReduceMax", {f("Abs", {x}), axis}), least});
    const auto step = f("Div", {peak, f(Tensor::scalar(highest))});
    return Rounded{f("Round", {f("Div", {x, step})}), step};
  };
  const Rounded q = round("q", last, 127);
  const Rounded k = round("k", rows, 127);
  const Rounded v = round("v", last, 127);
  const auto products = f("Mul", {f("MatMul", {q.codes, k.codes}), k.step});
  const auto scores = f("Mul", {products, f("Mul", {q.step, "scale"})});
  const auto shares = f("Softmax", {f("Add", {scores, "bias"})});
  const auto guarded = f("Where", {f("IsNaN", {shares}), f(Tensor::scalar(0.0F)), shares});
  const auto value_steps = f("Unsqueeze", {f("Squeeze", {v.step, last}), rows});
  const Rounded weights = round(f("Mul", {guarded, value_steps}), last, 255);
  return f.returning(f("Mul", {f("MatMul", {weights.codes, v.codes}), weights.step}));
}

}  // namespace

std::optional<Graph> function_body(std::string_view op) {
  if (op == kDynamicRoundOp) return dynamic_round_body();
  if (op == kInt8AttentionOp) return int8_attention_body();
  for (int bits = 1; bits <= 8; ++bits) {
    if (op == decode_op(bits)) return decode_body(bits);
  }
  return std::nullopt;
}

}  // namespace bitfold::onnx
