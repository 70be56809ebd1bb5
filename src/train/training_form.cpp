#include "train/training_form.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/links.h"
#include "graph/patch.h"
#include "ops/arguments.h"
#include "ops/inference.h"
#include "passes/lower.h"
#include "passes/lower/passes.h"
#include "passes/rewrite.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

/// The order of a layer's weights that kLayerOp takes.
Shape layer_permutation(const Node& node, int64_t rank) {
  if (node.op == "bitfold.Linear" && node.get<int64_t>("transB", 0) == 0) return {0, 1};
  Shape perm = first_axes(rank);
  std::swap(perm[0], perm[1]);
  std::rotate(perm.begin(), perm.begin() + 2, perm.end());
  return perm;
}

/// Weights, biases and step sizes; and the gains and offsets that follow any of those. What is done
/// to the input, and constants as large as an image, such as a detector's grid, stay as they are.
std::vector<Learned> find_learned(const Graph& graph) {
  using Role = Learned::Role;
  std::vector<Learned> learned;
  std::set<std::string> varying;
  const auto learn = [&](Learned constant) {
    const Tensor* value = graph.constant(constant.name);
    if (value == nullptr || value->dtype() != DType::kFloat32 || value->size() == 0) return;
    const auto is_finite = [](float x) { return std::isfinite(x); };
    if (!std::ranges::all_of(value->values<float>(), is_finite)) return;
    if (varying.insert(constant.name).second) learned.push_back(std::move(constant));
  };
  for (const Node& node : graph.nodes) {
    const auto varies = [&](const std::string& value) { return varying.contains(value); };
    const Tensor* first = graph.constant(node.input(0));
    const Tensor* second = graph.constant(node.input(1));
    if ((node.op == "Conv" || node.op == "bitfold.Linear") && second != nullptr) {
      const Shape perm = layer_permutation(node, second->rank());
      learn({node.inputs[1], Role::kWeights, perm});
      learn({node.input(2), Role::kBias, {}, node.inputs[1], perm});
    } else if (node.op == "Gather" && first != nullptr && first->rank() == 2) {
      learn({node.inputs[0], Role::kWeights, {1, 0}});
    } else if (node.op == kFakeQuantizeOp) {
      learn({node.inputs[1], Role::kStepSize});
    } else if (node.op == "BatchNormalization" || node.op == "LayerNormalization") {
      for (const int i : {1, 2}) learn({node.input(i), Role::kVector});
    } else if ((node.op == "Add" || node.op == "Mul") && std::ranges::any_of(node.inputs, varies)) {
      const Tensor* operand = first != nullptr ? first : second;
      if (operand != nullptr && std::ranges::count(operand->shape(), 1) + 1 == operand->rank()) {
        learn({node.inputs[first != nullptr ? 0 : 1], Role::kVector});
      }
    }
    if (std::ranges::any_of(node.inputs, varies)) {
      varying.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return learned;
}

class FormBuilder {
 public:
  FormBuilder(const Graph& graph, bool bfloat16)
      : graph_(graph),
        links_(graph),
        types_(infer_types(graph)),
        patch_(graph),
        bfloat16_(bfloat16) {}

  Graph run(std::vector<RunningMoments>& moments) {
    for (const Node& node : graph_.nodes) {
      if (node.op == "bitfold.Conv" || node.op == "bitfold.Linear") add_layer(node);
      if (node.op == kBatchNormOp) moments.push_back(add_batch_norm(node));
    }
    return merge_transposes(patch_.apply());
  }

 private:
  std::string transposed(const Node& reader, const std::string& value, const Shape& perm) {
    std::string result = patch_.fresh_name(value);
    patch_.replace(reader, {"Transpose", {value}, {result}, {{"perm", perm}}});
    return result;
  }

  void add_layer(const Node& node) {
    const Shape weights = types_.at(node.inputs[1]).shape();
    Node layer{std::string(kLayerOp), node.inputs, node.outputs, node.attributes, node.label()};
    layer.inputs[1] =
        transposed(node, node.inputs[1], layer_permutation(node, std::ssize(weights)));
    if (bfloat16_) layer.attributes[std::string(kBfloat16)] = int64_t{1};
    const Node* relu = links_.sole_consumer(node.outputs[0], "Relu");
    if (relu != nullptr && node.get<int64_t>("group", 1) == 1) {
      layer.attributes["relu"] = int64_t{1};
      layer.outputs = relu->outputs;
      patch_.remove(*relu);
    }
    patch_.replace(node, std::move(layer));
  }

  RunningMoments add_batch_norm(const Node& node) {
    Node norm = node;
    norm.inputs.resize(3);
    norm.outputs.push_back(patch_.fresh_name("moments"));
    Shape perm = first_axes(std::ssize(types_.at(node.inputs[0]).dims.value()));
    if (node.get<int64_t>(kFollowsChannels) == 0) {
      std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
    }
    norm.inputs[0] = transposed(node, node.inputs[0], perm);
    norm.outputs[0] = patch_.fresh_name(node.outputs[0]);
    patch_.replace(node, norm);
    patch_.replace(
        node,
        {"Transpose", {norm.outputs[0]}, node.outputs, {{"perm", inverse_permutation(perm)}}});
    return {norm.outputs[1], {}, node.inputs[3], node.inputs[4]};
  }

  const Graph& graph_;
  Links links_;
  NameMap<ValueType> types_;
  Patch patch_;
  bool bfloat16_;
};

/// A Relu adds nothing to a quantizer whose codes start at zero.
Graph drop_implied_relus(const Graph& graph) {
  const Links links(graph);
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    const Node* next =
        node.op == "Relu" ? links.sole_consumer(node.outputs[0], kFakeQuantizeOp) : nullptr;
    if (next == nullptr || next->get<float>("lowest") != 0) continue;
    patch.remove(node);
    patch.redirect(node.outputs[0], node.inputs[0]);
  }
  return patch.apply();
}

}  // namespace

TrainingForm training_form(const Graph& graph, bool bfloat16) {
  register_training_operators();
  TrainingForm form{lower_products(drop_implied_relus(graph))};
  form.learned = find_learned(form.graph);
  for (Node& node : form.graph.nodes) {
    if (node.op == "BatchNormalization") node.op = kBatchNormOp;
    if (node.op == kBatchNormOp || node.op == kFakeQuantizeOp) {
      node.attributes[std::string(kFollowsChannels)] = int64_t{0};
    }
  }
  const Graph moved = move_channels_last(form.graph);
  form.graph = FormBuilder(moved, bfloat16).run(form.moments);
  const Links links(form.graph);
  for (RunningMoments& moments : form.moments) {
    moments.normalized = links.producer(moments.value)->outputs[0];
  }
  return form;
}

Graph with_learned_inputs(const TrainingForm& form) {
  Graph graph = form.graph;
  Patch names(form.graph);
  for (const Learned& learned : form.learned) {
    const Shape original = form.graph.constant(learned.name)->shape();
    const Shape perm = learned.perm.empty() ? first_axes(std::ssize(original)) : learned.perm;
    Shape shape;
    for (const int64_t axis : perm) shape.push_back(original[axis]);
    const std::string input = names.fresh_name(learned.name);
    graph.constants.erase(learned.name);
    graph.inputs.push_back({input, ValueType::of(DType::kFloat32, shape)});
    graph.nodes.insert(
        graph.nodes.begin(),
        {"Transpose", {input}, {learned.name}, {{"perm", inverse_permutation(perm)}}});
  }
  return merge_transposes(graph);
}

Tensor permuted(const Tensor& tensor, const Shape& perm) {
  return perm.empty() ? tensor.copy() : compute("Transpose", {tensor}, {{"perm", perm}}).copy();
}

}  // namespace bitfold
