#include "graph/scopes.h"

#include <algorithm>
#include <set>

#include "graph/inner_form.h"
#include "graph/links.h"

namespace bitfold {
namespace {

size_t index_in(const Graph& graph, const Node* node) {
  return node - graph.nodes.data();
}

/// For each node, the starts of the unfinished loops on whose values it depends.
std::vector<std::set<size_t>> loops_read(const Graph& graph, const Links& links) {
  std::vector<std::set<size_t>> loops(graph.nodes.size());
  for (size_t i = 0; i < loops.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const std::string& input : node.inputs) {
      const Node* producer = links.producer(input);
      if (producer == nullptr) continue;
      const std::set<size_t>& inherited = loops[index_in(graph, producer)];
      loops[i].insert(inherited.begin(), inherited.end());
    }
    if (node.op == kLoopStartOp) loops[i].insert(i);
    if (node.op == kLoopEndOp) loops[i].erase(index_in(graph, links.producer(node.inputs[0])));
  }
  return loops;
}

/// Whether the node makes floats of quantized weights, which may first be cast or decoded.
bool dequantizes_weights(const Graph& graph, const Links& links, const Node& node) {
  if (node.op != "DequantizeLinear") return false;
  const Node* unpacking = links.producer(node.input(0));
  const auto is_constant = [&](const std::string& value) {
    return graph.constant(value) != nullptr;
  };
  return unpacking == nullptr ? is_constant(node.input(0))
                              : std::ranges::all_of(unpacking->inputs, is_constant);
}

}  // namespace

bool has_control_flow(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, is_control_flow);
}

Scopes::Scopes(const Graph& graph)
    : scopes_(1), homes_(graph.nodes.size(), kMain), first_scopes_(graph.nodes.size(), kNone) {
  if (has_control_flow(graph)) {
    place_by_readers(graph);
    place_unread(graph);
  }
  for (size_t i = 0; i < homes_.size(); ++i) {
    if (graph.nodes[i].op != kLoopStartOp) scopes_[homes_[i]].nodes.push_back(i);
  }
}

size_t Scopes::common_scope(size_t a, size_t b) const {
  if (a == kNone) return b;
  while (a != b) {
    size_t& deeper = scopes_[a].depth >= scopes_[b].depth ? a : b;
    deeper = scopes_[deeper].parent;
  }
  return a;
}

size_t Scopes::open(size_t parent, size_t start) {
  scopes_.push_back(
      {parent, scopes_[parent].depth + 1, start, start == kNone || scopes_[parent].conditional});
  return scopes_.size() - 1;
}

void Scopes::place_by_readers(const Graph& graph) {
  const Links links(graph);
  const std::vector<std::set<size_t>> loops = loops_read(graph, links);
  std::ranges::fill(homes_, kNone);
  const auto read_in = [&](size_t scope, const std::string& value) {
    const Node* producer = links.producer(value);
    if (producer == nullptr || producer->op == kLoopStartOp) return;
    size_t& home = homes_[index_in(graph, producer)];
    home = common_scope(home, scope);
  };
  for (const Port& output : graph.outputs) read_in(kMain, output.name);

  for (size_t i = homes_.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    size_t& home = homes_[i];
    if (home == kNone) continue;
    if (node.op == kLoopStartOp) {
      for (const std::string& input : node.inputs) read_in(scopes_[home].parent, input);
      continue;
    }
    // A chain of Ifs, each read by one branch of the next, must not nest ever deeper.
    const int64_t deepest = is_control_flow(node) ? node.get<int64_t>(kDepthAttribute) : INT64_MAX;
    const auto should_leave = [&](const Scope& scope) {
      return scope.start == kNone ? scope.depth > deepest : !loops[i].contains(scope.start);
    };
    // ONNX Runtime fails on a subgraph that dequantizes an initializer of the main graph.
    if (loops[i].empty() && dequantizes_weights(graph, links, node)) home = kMain;
    while (home != kMain && should_leave(scopes_[home])) home = scopes_[home].parent;

    if (node.op == kIfOp) {
      first_scopes_[i] = open(home, kNone);
      open(home, kNone);
    } else if (node.op == kLoopEndOp) {
      const size_t start = index_in(graph, links.producer(node.inputs[0]));
      homes_[start] = first_scopes_[i] = open(home, start);
    }
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      size_t scope = node.op == kLoopEndOp ? first_scopes_[i] : home;
      if (node.op == kIfOp && input > 0)
        scope = first_scopes_[i] + (input - 1) / node.outputs.size();
      read_in(scope, node.inputs[input]);
    }
  }
}

// Observers, and what only they read, go where their inputs are.
void Scopes::place_unread(const Graph& graph) {
  const Links links(graph);
  for (size_t i = 0; i < homes_.size(); ++i) {
    if (homes_[i] != kNone) continue;
    homes_[i] = kMain;
    for (const std::string& input : graph.nodes[i].inputs) {
      const Node* producer = links.producer(input);
      const size_t scope = producer != nullptr ? homes_[index_in(graph, producer)] : kMain;
      if (scopes_[scope].depth > scopes_[homes_[i]].depth) homes_[i] = scope;
    }
  }
}

std::vector<bool> conditional_nodes(const Graph& graph) {
  const Scopes scopes(graph);
  std::vector<bool> conditional(graph.nodes.size());
  for (size_t i = 0; i < conditional.size(); ++i) conditional[i] = scopes.is_conditional(i);
  return conditional;
}

}  // namespace bitfold
