#include <algorithm>

#include "ops/pad.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// The zeros that a Pad adds, in the order of a Conv's `pads`; absent if it does anything else.
std::optional<Shape> spatial_zero_padding(const Rewrite& rewrite, const Node& pad) {
  if (pad.get<std::string>("mode", "constant") != "constant") return std::nullopt;
  if (!rewrite.type(pad.input(0)).dims || !rewrite.type(pad.outputs[0]).dims) return std::nullopt;
  if (!pad.input(2).empty()) {
    const Tensor* value = rewrite.graph.constant(pad.input(2));
    if (value == nullptr || value->to_vector<double>() != std::vector<double>{0})
      return std::nullopt;
  }
  const std::vector<Operand> operands = rewrite.operands(pad);
  const std::optional<Dims> known = pad_amounts({pad, operands});
  const std::optional<Shape> amounts = known ? numbers_of(*known) : std::nullopt;
  if (!amounts) return std::nullopt;
  Shape spatial;
  for (size_t i = 0; i < amounts->size(); ++i) {
    const bool is_spatial = i % (amounts->size() / 2) >= 2;
    if (is_spatial ? (*amounts)[i] < 0 : (*amounts)[i] != 0) return std::nullopt;
    if (is_spatial) spatial.push_back((*amounts)[i]);
  }
  return spatial;
}

/// Whether an AveragePool would give the same by counting such pads as its own.
bool can_count_as_padding(const Node& pool, const Shape& pads) {
  const auto& kernel = pool.get<Shape>("kernel_shape");
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= kernel[i % kernel.size()]) return false;  // ONNX Runtime would refuse it.
  }
  return lists_only(pool, "pads", 0) && pool.get<int64_t>("ceil_mode", 0) == 0;
}

}  // namespace

void fold_pad_into_conv(Rewrite& rewrite, const Node& node) {
  if (node.op != "Conv" && node.op != "AveragePool") return;
  const Node* pad = rewrite.links.producer(node.input(0), "Pad");
  const auto auto_pad = node.get<std::string>("auto_pad", "NOTSET");
  if (pad == nullptr || auto_pad.starts_with("SAME") || !rewrite.type(node.outputs[0]).dims) return;
  std::optional<Shape> pads = spatial_zero_padding(rewrite, *pad);
  if (!pads || (node.op != "Conv" && !can_count_as_padding(node, *pads))) return;
  if (auto_pad != "VALID" && node.has("pads")) {
    const auto& own = node.get<Shape>("pads");
    if (own.size() != pads->size()) return;
    std::transform(own.begin(), own.end(), pads->begin(), pads->begin(), std::plus());
  }
  Node conv = node;
  conv.inputs[0] = pad->input(0);
  conv.attributes.erase("auto_pad");
  if (node.op != "Conv") conv.attributes["count_include_pad"] = int64_t{1};
  conv.attributes["pads"] = std::move(*pads);
  rewrite.patch.replace(node, std::move(conv));
}

}  // namespace bitfold
