#include "measure/selections.h"

#include <algorithm>
#include <set>

#include "graph/inner_form.h"
#include "graph/links.h"
#include "graph/patch.h"
#include "graph/scopes.h"
#include "ops/inference.h"
#include "passes/simplify.h"

namespace bitfold {
namespace {

bool selects(const Node& node) {
  return node.op == "NonMaxSuppression" || node.op == "NonZero" || node.op == "Compress" ||
         node.op == "Unique" || node.op == "TopK";
}

bool multiplies(const Node& node) {
  return node.op == "Conv" || node.op == "Gemm" || node.op == "MatMul" || is_recurrence(node);
}

class SelectionFinder {
 public:
  explicit SelectionFinder(const Graph& graph)
      : graph_(graph), links_(graph), types_(infer_types(graph)), scopes_(graph) {}

  /// Absent if the outputs should stay.
  std::optional<std::vector<Port>> outputs() {
    std::vector<const Node*> tail;
    for (const Node& node : graph_.nodes) {
      const bool is_late = reads(node, selected_);
      const bool is_noisy = reads(node, noisy_);
      if (is_late && multiplies(node) && is_noisy) return std::nullopt;
      if (multiplies(node) || (is_noisy && node.op != "Shape")) {
        noisy_.insert(node.outputs.begin(), node.outputs.end());
      }
      if (!is_late && !(selects(node) && is_noisy)) continue;
      selected_.insert(node.outputs.begin(), node.outputs.end());
      tail.push_back(&node);
    }
    if (tail.empty()) return std::nullopt;
    for (const Port& output : graph_.outputs) {
      if (!selected_.contains(output.name) && seen_.insert(output.name).second)
        ports_.push_back(output);
    }
    for (const Node* node : tail) {
      for (const std::string& input : node->inputs) add_candidates(input);
    }
    return ports_.empty() ? std::nullopt : std::optional(ports_);
  }

 private:
  using Values = std::set<std::string_view>;

  static bool reads(const Node& node, const Values& values) {
    return std::ranges::any_of(node.inputs, [&](const std::string& input) {
      return !input.empty() && values.contains(input);
    });
  }

  /// A mask or an index stands for the floats that it was made from.
  void add_candidates(const std::string& first) {
    const std::vector<size_t>& always_run = scopes_.nodes(Scopes::kMain);
    for (std::vector<const std::string*> pending{&first}; !pending.empty();) {
      const std::string& value = *pending.back();
      pending.pop_back();
      if (value.empty() || !noisy_.contains(value) || selected_.contains(value) ||
          !seen_.insert(value).second)
        continue;
      const Node& maker = *links_.producer(value);
      const size_t place = &maker - graph_.nodes.data();
      if (types_.at(value).dtype == DType::kFloat32 &&
          std::ranges::binary_search(always_run, place)) {
        ports_.push_back({value, {DType::kFloat32}});
      } else {
        for (const std::string& input : maker.inputs) pending.push_back(&input);
      }
    }
  }

  const Graph& graph_;
  Links links_;
  NameMap<ValueType> types_;
  Scopes scopes_;
  /// The values that depend on a layer, and those that depend on a selection among such.
  Values noisy_;
  Values selected_;
  Values seen_;
  std::vector<Port> ports_;
};

}  // namespace

Graph before_selection(Graph graph) {
  if (std::ranges::none_of(graph.nodes, selects)) return graph;
  graph = simplify(std::move(graph));
  if (std::optional<std::vector<Port>> outputs = SelectionFinder(graph).outputs()) {
    graph.outputs = std::move(*outputs);
  }
  return remove_unused(std::move(graph));
}

}  // namespace bitfold
