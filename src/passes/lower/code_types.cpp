// The kernels take uint8. These passes bring activations of every other width and sign to that.
#include <algorithm>
#include <cmath>

#include "graph/patch.h"
#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "passes/lower/codes.h"
#include "passes/lower/integer_weights.h"
#include "passes/lower/passes.h"

namespace bitfold {
namespace {

/// Gives int8 values uint8 twins, 128 higher. Each original is still made, from its twin, in case
/// something reads it.
class SignFlipper {
 public:
  explicit SignFlipper(const Graph& graph)
      : graph_(graph), links_(graph), finder_(graph, links_, DType::kInt8), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      const std::optional<Codes> codes = finder_.of(&node);
      if (!codes && !moves_int8(node)) continue;
      Node flipped = node;
      flipped.name = node.label();
      if (codes) {
        const bool quantizes = node.op == "QuantizeLinear";
        if (!quantizes && is_weights(node)) continue;
        const auto zero = static_cast<uint8_t>(codes->params.zero_point + 128);
        flipped.attributes.clear();
        flipped.inputs = {quantizes ? node.inputs[0] : twin_of(node.inputs[0]), node.inputs[1],
                          patch_.add_constant("zero", Tensor::scalar(zero))};
        if (quantizes) make_twins(flipped);
      } else {
        const size_t count = node.op == "Concat" ? node.inputs.size() : 1;
        for (size_t i = 0; i < count; ++i) flipped.inputs[i] = twin_of(node.inputs[i]);
        make_twins(flipped);
      }
      patch_.replace(node, std::move(flipped));
    }
    return patch_.apply();
  }

 private:
  bool is_weights(const Node& dequantize) const {
    const auto is_elementwise = [](const Node* reader) {
      return reader->op == "Add" || reader->op == "Sub" || reader->op == "Mul" ||
             reader->op == "Transpose" || reader->op == "Unsqueeze";
    };
    const Node* maker = links_.producer(dequantize.inputs[0]);
    if (maker != nullptr) return graph_.constant(maker->inputs[0]) != nullptr;
    return graph_.constant(dequantize.inputs[0]) != nullptr &&
           !std::ranges::all_of(links_.consumers(dequantize.outputs[0]), is_elementwise);
  }

  bool moves_int8(const Node& node) const {
    return (node.op == "Concat" || only_picks_values(node)) &&
           (twins_.contains(node.inputs[0]) || node.op == "bitfold.MaxPool") &&
           finder_.type(node.inputs[0]).dtype == DType::kInt8;
  }

  std::string twin_of(const std::string& value) {
    if (!twins_.contains(value)) {
      twins_[value] = patch_.fresh_name(value);
      patch_.add({"bitfold.FlipSign", {value}, {twins_[value]}});
    }
    return twins_[value];
  }

  void make_twins(Node& node) {
    for (std::string& output : node.outputs) {
      if (output.empty()) continue;
      const std::string original = std::exchange(output, patch_.fresh_name(output));
      twins_[original] = output;
      patch_.add({"bitfold.FlipSign", {output}, {original}});
    }
  }

  const Graph& graph_;
  Links links_;
  CodeFinder finder_;
  Patch patch_;
  NameMap<std::string> twins_;
};

}  // namespace

Graph absorb_code_limits(Graph graph) {
  const Links links(graph);
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    const Node* clip =
        node.op == "QuantizeLinear" ? links.sole_consumer(node.outputs[0], "Clip") : nullptr;
    if (clip == nullptr) continue;
    const Tensor* scale = graph.constant(node.inputs[1]);
    const Tensor* low = graph.constant(clip->input(1));
    const Tensor* high = graph.constant(clip->input(2));
    const bool from_zero =
        clip->input(1).empty() || (low != nullptr && low->to_vector<int32_t>() == std::vector{0});
    if (scale == nullptr || scale->size() != 1 || !from_zero || high == nullptr ||
        high->dtype() != DType::kUint8 || high->size() != 1) {
      continue;
    }
    Node limited = node;
    limited.outputs = clip->outputs;
    limited.attributes[std::string(kHighestCode)] = int64_t{high->values<uint8_t>()[0]};
    patch.remove(*clip);
    patch.replace(node, std::move(limited));
  }
  return patch.empty() ? std::move(graph) : patch.apply();
}

Graph make_codes_unsigned(const Graph& graph) {
  return SignFlipper(graph).run();
}

Graph split_wide_codes(Graph graph) {
  const Links links(graph);
  const CodeFinder finder(graph, links, DType::kUint16);
  Patch patch(graph);
  NameMap<std::vector<std::string>> halves;
  for (const Node& node : graph.nodes) {
    const std::optional<Codes> codes =
        is_layer(node) ? finder.source(node.inputs[kLayerInput]) : std::nullopt;
    const auto weights = codes ? weights_of_layer(graph, links, node) : std::nullopt;
    if (!weights || integer_fit(*weights) == IntegerFit::kNone) continue;
    std::vector<std::string>& bytes = halves[codes->name];
    if (bytes.empty()) {
      bytes = {patch.fresh_name(codes->name), patch.fresh_name(codes->name)};
      patch.add({"bitfold.SplitBytes", {codes->name}, bytes});
    }
    // The high bytes take the bias, since an int32 reaches further in their units.
    std::vector<std::string> parts;
    for (const int shift : {8, 0}) {
      const float scale = std::ldexp(codes->params.scale, shift);
      const auto zero = static_cast<uint8_t>(codes->params.zero_point >> shift);
      Node part = node;
      part.name = node.label();
      part.inputs.resize(shift == 0 ? kLayerBias : node.inputs.size());
      part.inputs[kLayerInput] = patch.fresh_name(codes->name);
      part.outputs = {parts.emplace_back(patch.fresh_name(node.outputs[0]))};
      patch.add({"DequantizeLinear",
                 {bytes[shift / 8], patch.add_constant("scale", Tensor::scalar(scale)),
                  patch.add_constant("zero", Tensor::scalar(zero))},
                 {part.inputs[kLayerInput]}});
      patch.replace(node, std::move(part));
    }
    patch.replace(node, {"Add", parts, node.outputs});
  }
  return patch.empty() ? std::move(graph) : patch.apply();
}

}  // namespace bitfold
