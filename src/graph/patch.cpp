#include "graph/patch.h"

#include <algorithm>
#include <unordered_map>

namespace bitfold {
namespace {

const std::string& follow_redirections(const NameMap<std::string>& redirections,
                                       const std::string& value) {
  const std::string* name = &value;
  for (size_t hops = 0; hops <= redirections.size(); ++hops) {
    const auto found = redirections.find(*name);
    if (found == redirections.end()) return *name;
    name = &found->second;
  }
  fail("value '{}' is redirected to itself", value);
}

/// Makes `output` again: by giving its name to `source` if that is free to change, else by a copy.
void restore_output(Graph& graph, const std::string& output, const std::string& source) {
  const auto is_source = [&](const Port& port) { return port.name == source; };
  if (graph.constant(source) != nullptr ||
      std::any_of(graph.inputs.begin(), graph.inputs.end(), is_source) ||
      std::any_of(graph.outputs.begin(), graph.outputs.end(), is_source)) {
    graph.nodes.push_back({"Identity", {source}, {output}});
    return;
  }
  for (Node& node : graph.nodes) {
    std::replace(node.inputs.begin(), node.inputs.end(), source, output);
    std::replace(node.outputs.begin(), node.outputs.end(), source, output);
  }
}

void apply_redirections(Graph& graph, const NameMap<std::string>& redirections) {
  if (redirections.empty()) return;
  for (Node& node : graph.nodes) {
    for (std::string& input : node.inputs) input = follow_redirections(redirections, input);
  }
  NameMap<std::string> renamed;  // From a source to the first output that stands for it.
  std::unordered_set<std::string_view> restored;
  for (const Port& output : graph.outputs) {
    if (!redirections.contains(output.name) || !restored.insert(output.name).second) continue;
    const std::string& source = follow_redirections(redirections, output.name);
    const auto [first, is_first] = renamed.emplace(source, output.name);
    restore_output(graph, output.name, is_first ? source : first->second);
  }
}

/// Moves each node that has no outputs up to the maker of its last input, so that it keeps no value
/// alive. The nodes are sorted.
void hoist_effects(std::vector<Node>& nodes) {
  const auto is_effect = [](const Node& node) { return node.outputs.empty(); };
  if (std::none_of(nodes.begin(), nodes.end(), is_effect)) return;
  std::unordered_map<std::string, size_t> made_at;
  std::multimap<size_t, Node> placed;
  for (Node& node : nodes) {
    size_t place = is_effect(node) ? 0 : placed.size() + 1;
    for (const std::string& input : node.inputs) place = std::max(place, made_at[input]);
    for (const std::string& output : node.outputs) made_at[output] = place;
    placed.emplace(place, std::move(node));
  }
  nodes.clear();
  for (auto& entry : placed) nodes.push_back(std::move(entry.second));
}

}  // namespace

Patch::Patch(const Graph& graph) : graph_(graph) {}

std::string Patch::fresh_name(std::string_view stem) {
  // Most patches stay empty, so the names are gathered only when one is asked for.
  if (names_.empty()) {
    names_.emplace();
    for (const Port& input : graph_.inputs) names_.insert(input.name);
    for (const auto& constant : graph_.constants) names_.insert(constant.first);
    for (const Node& node : graph_.nodes) names_.insert(node.outputs.begin(), node.outputs.end());
  }
  std::string name(stem);
  // Counting from the number of names finds a free one at once, however often a stem is used.
  for (size_t tries = 1; !names_.insert(name).second; ++tries) {
    name = fmt::format("{}_{}", stem, tries < 10 ? tries : names_.size() + tries);
  }
  return name;
}

std::string Patch::add_constant(std::string_view stem, Tensor value) {
  std::string name = fresh_name(stem);
  constants_.emplace(name, std::move(value));
  return name;
}

void Patch::replace_constant(const std::string& name, Tensor value) {
  constants_[name] = std::move(value);
}

void Patch::add(Node node) {
  additions_.push_back(std::move(node));
}

void Patch::replace(const Node& node, Node replacement) {
  replacements_[&node].push_back(std::move(replacement));
}

void Patch::remove(const Node& node) {
  replacements_[&node].clear();
}

bool Patch::touches(const Node& node) const {
  return replacements_.contains(&node);
}

void Patch::redirect(const std::string& value, const std::string& source) {
  redirections_[value] = follow_redirections(redirections_, source);
}

bool Patch::empty() const {
  return constants_.empty() && redirections_.empty() && replacements_.empty() && additions_.empty();
}

Graph Patch::apply() const {
  Graph graph = graph_;
  for (const auto& [name, value] : constants_) graph.constants[name] = value;
  for (const auto& redirection : redirections_) graph.constants.erase(redirection.first);
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size() + additions_.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto found = replacements_.find(&graph_.nodes[i]);
    if (found == replacements_.end()) {
      nodes.push_back(std::move(graph.nodes[i]));
    } else {
      nodes.insert(nodes.end(), found->second.begin(), found->second.end());
    }
  }
  nodes.insert(nodes.end(), additions_.begin(), additions_.end());
  graph.nodes = std::move(nodes);
  apply_redirections(graph, redirections_);
  // Unused nodes go first, since they may read values whose makers were removed.
  graph = sort_nodes(remove_unused(std::move(graph)));
  hoist_effects(graph.nodes);
  return graph;
}

}  // namespace bitfold
