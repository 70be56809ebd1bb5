#include "passes/lower/codes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/inference.h"
#include "ops/resampling.h"

namespace bitfold {
namespace {

/// The type of the codes that a QuantizeLinear or DequantizeLinear works on, if no inference is
/// needed to tell it.
std::optional<DType> evident_code_type(const Graph& graph, const Links& links, const Node& node) {
  if (const Tensor* zero = graph.constant(node.input(2))) return zero->dtype();
  if (node.op == "QuantizeLinear") {
    const bool is_default = node.input(2).empty() && !node.has("output_dtype");
    return is_default ? std::optional(DType::kUint8) : std::nullopt;
  }
  if (const Tensor* codes = graph.constant(node.inputs[0])) return codes->dtype();
  const Node* maker = links.producer(node.inputs[0], "QuantizeLinear");
  return maker != nullptr ? evident_code_type(graph, links, *maker) : std::nullopt;
}

}  // namespace

CodeFinder::CodeFinder(const Graph& graph, const Links& links, DType dtype)
    : graph_(graph), links_(links), dtype_(dtype) {}

const ValueType& CodeFinder::type(std::string_view value) const {
  if (!types_) types_ = infer_types(graph_, true);
  return types_->find(value)->second;
}

std::optional<Codes> CodeFinder::of(const Node* node) const {
  if (node == nullptr || (node->op != "QuantizeLinear" && node->op != "DequantizeLinear"))
    return {};
  const std::string& name = node->op == "QuantizeLinear" ? node->outputs[0] : node->inputs[0];
  const Tensor* scale = graph_.constant(node->input(1));
  const Tensor* zero = graph_.constant(node->input(2));
  if (scale == nullptr || scale->size() != 1 || (zero == nullptr && !node->input(2).empty()) ||
      evident_code_type(graph_, links_, *node).value_or(dtype_) != dtype_ ||
      type(name).dtype != dtype_) {
    return {};
  }
  const QuantParams params{scale->values<float>()[0],
                           zero == nullptr ? 0 : zero->to_vector<int32_t>().at(0)};
  if (!std::isnormal(params.scale) || params.scale < 0) return {};
  return Codes{node, name, params};
}

std::optional<Codes> CodeFinder::source(std::string_view value) const {
  return of(links_.producer(value, "DequantizeLinear"));
}

std::optional<Codes> CodeFinder::sink(std::string_view value) const {
  return of(links_.sole_consumer(value, "QuantizeLinear"));
}

const Tensor* stored_constant(const Graph& graph, const Links& links, std::string_view value) {
  const Node* dequantize = links.producer(value, "DequantizeLinear");
  if (dequantize == nullptr) {
    const Node* cast = links.producer(value, "Cast");
    const Tensor* halves = cast != nullptr ? graph.constant(cast->inputs[0]) : nullptr;
    return halves != nullptr && halves->dtype() == DType::kFloat16 ? halves : graph.constant(value);
  }
  const auto is_fixed = [&](const std::string& input) {
    return input.empty() || graph.constant(input) != nullptr;
  };
  const bool fixed = std::all_of(dequantize->inputs.begin(), dequantize->inputs.end(), is_fixed);
  return fixed ? graph.constant(dequantize->inputs[0]) : nullptr;
}

bool only_picks_values(const Node& node) {
  constexpr std::array kOps{"DepthToSpace", "SpaceToDepth", "Expand",         "Flatten", "Gather",
                            "Identity",     "Reshape",      "Slice",          "Split",   "Squeeze",
                            "Transpose",    "Unsqueeze",    "bitfold.MaxPool"};
  return std::find(kOps.begin(), kOps.end(), node.op) != kOps.end() || is_nearest_resize(node) ||
         (node.op == "Pad" && node.get<std::string>("mode", "constant") != "constant");
}

}  // namespace bitfold
