#include <algorithm>
#include <cmath>
#include <optional>

#include "passes/rules.h"

namespace bitfold {
namespace {

/// The value for each channel, if the constant varies along no other axis of an output of this
/// rank. A mask of infinities is no weight, and is left where it is.
std::optional<std::vector<double>> channel_values(const Tensor* constant, int64_t rank,
                                                  int64_t channels) {
  if (constant == nullptr || constant->rank() > rank) return std::nullopt;
  const int64_t channel_axis = constant->rank() - (rank - 1);
  if (constant->size() != 1 && (constant->size() != channels || channel_axis < 0 ||
                                constant->shape()[channel_axis] != channels)) {
    return std::nullopt;
  }
  std::vector<double> values = constant->to_vector<double>();
  if (!std::all_of(values.begin(), values.end(), [](double v) { return std::isfinite(v); })) {
    return std::nullopt;
  }
  values.resize(channels, double{values[0]});
  return values;
}

/// The Mul and Add nodes that follow a layer, as one factor and one offset for each channel.
struct AffineChain {
  std::vector<const Node*> nodes;
  std::vector<double> factors;
  std::vector<double> offsets;
};

AffineChain affine_chain_after(const Rewrite& rewrite, const Node& layer, const Tensor& weights,
                               int64_t channels) {
  AffineChain chain;
  const std::string* value = layer.outputs.data();
  while (const Node* next = rewrite.links.sole_consumer(*value)) {
    if ((next->op != "Mul" && next->op != "Add") || next->inputs.size() != 2) break;
    const Tensor* constant =
        rewrite.float_constant(next->inputs[next->inputs[0] == *value ? 1 : 0]);
    const auto values = channel_values(constant, weights.rank(), channels);
    if (!values) break;
    chain.factors.resize(channels, 1);
    chain.offsets.resize(channels, 0);
    for (int64_t c = 0; c < channels; ++c) {
      if (next->op == "Mul") {
        chain.factors[c] *= (*values)[c];
        chain.offsets[c] *= (*values)[c];
      } else {
        chain.offsets[c] += (*values)[c];
      }
    }
    chain.nodes.push_back(next);
    value = next->outputs.data();
  }
  return chain;
}

}  // namespace

void fold_channel_affine(Rewrite& rewrite, const Node& node) {
  // normalize_gemm() has had its turn, so a Gemm's weights too have their channels on axis 0.
  if (node.op != "Conv" && node.op != "ConvTranspose" && node.op != "Gemm") return;
  const Tensor* weights = rewrite.float_constant(node.input(1));
  if (weights == nullptr || weights->size() == 0) return;
  if (node.op == "Gemm" ? weights->rank() != 2 : weights->rank() < 3) return;
  // The weights as [group, input, channel, tap], where only a ConvTranspose has inputs first.
  Shape layout{1, 1, weights->shape()[0], weights->size() / weights->shape()[0]};
  if (node.op == "ConvTranspose") {
    if (!rewrite.type(node.outputs[0]).dims) return;
    const auto groups = node.get<int64_t>("group", 1);
    layout = {groups, layout[2] / groups, weights->shape()[1], layout[3] / weights->shape()[1]};
  }
  const int64_t channels = layout[0] * layout[2];
  const Tensor* bias = rewrite.float_constant(node.input(2));
  if (!node.input(2).empty() && (bias == nullptr || bias->shape() != Shape{channels})) return;
  AffineChain chain = affine_chain_after(rewrite, node, *weights, channels);
  const bool rescales = std::count(chain.factors.begin(), chain.factors.end(), 1) != channels;
  // A matrix that is tied to another layer's would be stored twice.
  const bool is_tied = node.op == "Gemm" && rewrite.links.consumers(node.inputs[1]).size() > 1;
  if (chain.nodes.empty() || (rescales && is_tied)) return;

  Node folded = node;
  if (rescales) {
    const Shape per_channel{layout[0], 1, layout[2], 1};
    const Tensor factors = Tensor::of(per_channel, chain.factors).cast(DType::kFloat32);
    rewrite.set_constant_input(
        folded, 1, compute("Mul", {weights->reshaped(layout), factors}).reshaped(weights->shape()));
  }
  for (int64_t c = 0; bias != nullptr && c < channels; ++c) {
    chain.offsets[c] += chain.factors[c] * bias->values<float>()[c];
  }
  rewrite.set_constant_input(folded, 2, Tensor::vector(chain.offsets).cast(DType::kFloat32));
  folded.outputs = chain.nodes.back()->outputs;
  for (const Node* absorbed : chain.nodes) rewrite.patch.remove(*absorbed);
  rewrite.patch.replace(node, std::move(folded));
}

}  // namespace bitfold
