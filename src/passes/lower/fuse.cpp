#include <algorithm>

#include "graph/patch.h"
#include "ops/fusion.h"
#include "ops/unary.h"
#include "passes/lower/codes.h"
#include "passes/lower/integer_weights.h"
#include "passes/lower/passes.h"

namespace bitfold {
namespace {

/// A node that grows by taking in its neighbours.
struct Fused {
  Node node;
  Fusion fusion;
  /// The nodes after it that it has taken in.
  std::vector<const Node*> absorbed;

  const std::string& output() const { return node.outputs[0]; }
  void absorb(const Node& next) {
    absorbed.push_back(&next);
    node.outputs = next.outputs;
  }
};

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph), links_(graph), finder_(graph, links_), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (patch_.touches(node)) continue;
      Fused fused{node};
      fused.node.name = node.label();
      if (!grow(fused)) continue;
      fused.fusion.store_in(fused.node);
      for (const Node* absorbed : fused.absorbed) patch_.remove(*absorbed);
      patch_.replace(node, std::move(fused.node));
    }
    return patch_.apply();
  }

 private:
  bool grow(Fused& fused) {
    const std::string op = fused.node.op;
    if (op == "bitfold.Conv" || op == "bitfold.Linear") {
      fused.node.inputs.resize(kLayerScales + 1);
      take_integer_weights(fused);
      take_residual(fused);
      take_activation(fused, true);
      // The float kernels finish fastest in floats.
      if (fused.fusion.input) take_quantize(fused);
      return true;
    }
    if (op == "bitfold.AveragePool") {
      take_codes(fused, 0, fused.fusion.input);
      take_quantize(fused);
      return true;
    }
    if (op == "Add" || op == "Sub" || op == "Mul") {
      fused.node.op = "bitfold." + op;
      take_activation(fused, false);
      return take_codes(fused, 0, fused.fusion.input) &&
             take_codes(fused, 1, fused.fusion.second) && take_quantize(fused);
    }
    fused.fusion.activation = activation_of(fused.node);
    if (!fused.fusion.activation) return false;
    fused.node = {
        "bitfold.Lookup", {fused.node.inputs[0]}, fused.node.outputs, {}, fused.node.name};
    return take_codes(fused, 0, fused.fusion.input) && take_quantize(fused);
  }

  std::optional<Unary> activation_of(const Node& node) const {
    return unary_of(node, graph_.constant(node.input(1)), graph_.constant(node.input(2)));
  }

  /// Reads an input's codes rather than the floats made from them.
  bool take_codes(Fused& fused, size_t input, std::optional<QuantParams>& params) const {
    const std::optional<Codes> codes = finder_.source(fused.node.inputs[input]);
    if (!codes) return false;
    fused.node.inputs[input] = codes->name;
    params = codes->params;
    return true;
  }

  void take_integer_weights(Fused& fused) {
    const std::optional<Codes> input = finder_.source(fused.node.inputs[kLayerInput]);
    const auto weights =
        input ? integer_weights(graph_, links_, fused.node, input->params) : std::nullopt;
    if (!weights) return;
    take_codes(fused, kLayerInput, fused.fusion.input);
    fused.node.inputs[kLayerWeights] = patch_.add_constant("weights", weights->codes);
    fused.node.inputs[kLayerBias] = patch_.add_constant("bias", weights->bias);
    fused.node.inputs[kLayerScales] = patch_.add_constant("scales", weights->scales);
  }

  void take_residual(Fused& fused) const {
    const Node* add = links_.sole_consumer(fused.output(), "Add");
    if (add == nullptr || patch_.touches(*add)) return;
    const std::string& residual = add->inputs[add->inputs[0] == fused.output() ? 1 : 0];
    const std::optional<Dims>& own = finder_.type(fused.output()).dims;
    const std::optional<Dims>& other = finder_.type(residual).dims;
    // Strided layers lose track of symbolic image sizes, so two unknown sizes count as equal.
    const auto alike = [](const Dim& a, const Dim& b) {
      return a == b || (!a.is_number() && !b.is_number());
    };
    if (!own || !other ||
        !std::equal(own->begin(), own->end(), other->begin(), other->end(), alike))
      return;
    fused.node.inputs[kLayerResidual] = residual;
    if (fused.fusion.input) take_codes(fused, kLayerResidual, fused.fusion.second);
    fused.absorb(*add);
  }

  void take_activation(Fused& fused, bool may_curve) const {
    const Node* next = links_.sole_consumer(fused.output());
    const std::optional<Unary> activation = next == nullptr ? std::nullopt : activation_of(*next);
    if (!activation || (!may_curve && activation->op != UnaryOp::kClip)) return;
    fused.fusion.activation = activation;
    fused.absorb(*next);
  }

  bool take_quantize(Fused& fused) const {
    const std::optional<Codes> codes = finder_.sink(fused.output());
    if (!codes) return false;
    fused.fusion.output = codes->params;
    fused.absorb(*codes->node);
    return true;
  }

  const Graph& graph_;
  Links links_;
  CodeFinder finder_;
  Patch patch_;
};

}  // namespace

Graph fuse_operators(const Graph& graph) {
  return Fuser(graph).run();
}

}  // namespace bitfold
