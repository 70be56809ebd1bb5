#include <algorithm>

#include "ops/recurrence.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

class RecurrenceSplitter {
 public:
  RecurrenceSplitter(Rewrite& rewrite, const Node& node)
      : rewrite_(rewrite),
        node_(node),
        ways_(direction_count(node)),
        batch_first_(node.get<int64_t>("layout", 0) != 0) {}

  void run() {
    const size_t most_inputs = node_.op == "LSTM" ? 8 : 6;
    if (node_.inputs.size() > most_inputs || node_.input(0).empty() || node_.input(1).empty() ||
        node_.input(2).empty()) {
      bad_input("it needs X, W and R, and takes at most {} inputs", most_inputs);
    }
    const std::string x = time_first(node_.inputs[0]);
    std::vector<std::vector<std::string>> parts(node_.outputs.size());
    for (int64_t way = 0; way < ways_; ++way) {
      const Node recurrence = one_way(x, way);
      rewrite_.patch.add(recurrence);
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(recurrence.outputs[i]);
    }
    rewrite_.patch.remove(node_);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (node_.outputs[i].empty()) continue;
      std::string whole =
          ways_ == 1 ? parts[i][0] : add("Concat", parts[i], {{"axis", i == 0 ? 1 : 0}});
      if (batch_first_ && i == 0) whole = add("Transpose", {whole}, {{"perm", Shape{2, 0, 1, 3}}});
      rewrite_.patch.redirect(node_.outputs[i], i > 0 ? time_first(whole) : whole);
    }
  }

 private:
  std::string add(std::string op, std::vector<std::string> inputs,
                  NameMap<Attribute> attributes = {}) {
    return rewrite_.add(std::move(op), node_.label(), std::move(inputs), std::move(attributes));
  }

  std::string list(int64_t entry) {
    return rewrite_.patch.add_constant("axes", Tensor::vector(Shape{entry}));
  }

  /// It is its own inverse.
  std::string time_first(const std::string& value) {
    return batch_first_ && !value.empty() ? add("Transpose", {value}, {{"perm", Shape{1, 0, 2}}})
                                          : value;
  }

  std::string part_for(const std::string& value, int64_t way) {
    if (ways_ == 1 || value.empty()) return value;
    return add("Slice", {value, list(way), list(way + 1)});
  }

  /// These two undo the nodes that onnx/ writes, so that quantized weights meet their layer.
  std::string matrix_for(const std::string& weights, int64_t way) {
    const Node* maker = rewrite_.links.producer(weights, "Unsqueeze");
    const Tensor* axes = maker != nullptr ? rewrite_.graph.constant(maker->input(1)) : nullptr;
    if (ways_ == 1 && axes != nullptr && axes->to_vector<int64_t>() == Shape{0})
      return maker->inputs[0];
    return add("Squeeze", {part_for(weights, way), list(0)});
  }

  std::string transposed(const std::string& matrix) {
    const Node* maker = rewrite_.links.producer(matrix, "Transpose");
    return maker != nullptr && !maker->has("perm") ? maker->inputs[0] : add("Transpose", {matrix});
  }

  int64_t hidden_size() const {
    const Dims r = rewrite_.type(node_.inputs[2]).dims.value_or(Dims{});
    const int64_t size =
        r.size() == 3 && r[2].is_number() ? r[2].value() : node_.get<int64_t>("hidden_size");
    if (size < 1 || size > INT32_MAX) bad_input("its hidden size is {}", size);
    return size;
  }

  void keep_own_activations(Node& recurrence, int64_t way) const {
    const std::vector<GateActivation> all = gate_activations(node_);
    std::vector<std::string> names;
    std::vector<float> alphas;
    std::vector<float> betas;
    const size_t each = all.size() / ways_;
    for (const auto& [op, alpha, beta] : std::span(all).subspan(way * each, each)) {
      names.push_back(op);
      if (alpha) alphas.push_back(*alpha);
      if (beta) betas.push_back(*beta);
    }
    const auto keep = [&](const std::string& attribute, const auto& values) {
      recurrence.attributes.erase(attribute);
      if (!values.empty()) recurrence.attributes[attribute] = values;
    };
    keep("activations", names);
    keep("activation_alpha", alphas);
    keep("activation_beta", betas);
  }

  Node one_way(const std::string& x, int64_t way) {
    const std::string name = node_.label() + (way == 0 ? "" : " reverse");
    const std::string gates = rewrite_.patch.fresh_name(node_.label());
    rewrite_.patch.add({"MatMul",
                        {x, transposed(matrix_for(node_.inputs[1], way))},
                        {gates},
                        {},
                        name + " input"});
    Node recurrence{std::string(kInnerDomain) + node_.op,
                    {gates, matrix_for(node_.inputs[2], way), part_for(node_.input(3), way),
                     node_.input(4), part_for(time_first(node_.input(5)), way),
                     part_for(time_first(node_.input(6)), way), part_for(node_.input(7), way)},
                    {},
                    node_.attributes,
                    name};
    while (recurrence.inputs.back().empty()) recurrence.inputs.pop_back();
    for (size_t i = 0; i < node_.outputs.size(); ++i) {
      recurrence.outputs.push_back(rewrite_.patch.fresh_name(node_.label()));
    }
    recurrence.attributes.erase("layout");
    recurrence.attributes["hidden_size"] = hidden_size();
    if (ways_ == 2) recurrence.attributes["direction"] = way == 0 ? "forward" : "reverse";
    keep_own_activations(recurrence, way);
    return recurrence;
  }

  Rewrite& rewrite_;
  const Node& node_;
  int64_t ways_;
  bool batch_first_;
};

}  // namespace

void split_recurrence(Rewrite& rewrite, const Node& node) {
  if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN")
    RecurrenceSplitter(rewrite, node).run();
}

}  // namespace bitfold
