// The passes that keep values as uint8 codes for as long as they can be.
#include <algorithm>

#include "graph/patch.h"
#include "ops/fusion.h"
#include "passes/lower/codes.h"
#include "passes/lower/passes.h"

namespace bitfold {
namespace {

/// `pattern`, a QuantizeLinear or DequantizeLinear, between other values.
Node like(const Node& pattern, std::string input, std::string output) {
  Node node = pattern;
  node.inputs[0] = std::move(input);
  node.outputs = {std::move(output)};
  return node;
}

class DequantizeSinker {
 public:
  explicit DequantizeSinker(const Graph& graph)
      : graph_(graph), links_(graph), finder_(graph, links_), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (patch_.touches(node)) continue;
      if (node.op == "DequantizeLinear") {
        if (const auto codes = finder_.of(&node)) sources_.emplace(node.outputs[0], *codes);
      } else if (node.op == "Concat") {
        join_codes(node);
      } else if (const auto source = sources_.find(node.input(0)); source != sources_.end()) {
        if (only_picks_values(node)) pick_codes(node, {source->second.name}, source->second);
        if (node.op == "QuantizeLinear") cancel(node, source->second);
      }
    }
    return patch_.apply();
  }

 private:
  /// Runs `node` on `inputs`, which take the place of its first ones, and dequantizes afterwards.
  void pick_codes(const Node& node, const std::vector<std::string>& inputs, const Codes& source) {
    Node on_codes = node;
    on_codes.name = node.label();
    std::copy(inputs.begin(), inputs.end(), on_codes.inputs.begin());
    for (std::string& output : on_codes.outputs) {
      if (output.empty()) continue;
      const std::string floats = std::exchange(output, patch_.fresh_name(output));
      patch_.add(like(*source.node, output, floats));
      sources_.emplace(floats, Codes{source.node, output, source.params});
    }
    patch_.replace(node, std::move(on_codes));
  }

  std::string requantized(const Codes& source, const Codes& target) {
    const int32_t highest = highest_code_of(*target.node);
    if (source.params == target.params && highest == 255) return source.name;
    Node lookup{"bitfold.Lookup", {source.name}, {patch_.fresh_name(source.name)}};
    Fusion{.input = source.params, .output = target.params, .highest_code = highest}.store_in(
        lookup);
    patch_.add(lookup);
    return lookup.outputs[0];
  }

  void cancel(const Node& quantize, const Codes& source) {
    if (const auto target = finder_.of(&quantize)) {
      patch_.remove(quantize);
      patch_.redirect(target->name, requantized(source, *target));
    }
  }

  void join_codes(const Node& concat) {
    std::vector<Codes> parts;
    for (const std::string& input : concat.inputs) {
      if (!sources_.contains(input)) return;
      parts.push_back(sources_.at(input));
    }
    const std::optional<Codes> target = finder_.sink(concat.outputs[0]);
    const auto agrees = [&](const Codes& part) { return part.params == parts[0].params; };
    if (!target && !std::all_of(parts.begin(), parts.end(), agrees)) return;
    std::vector<std::string> inputs(parts.size());
    for (size_t i = 0; i < parts.size(); ++i)
      inputs[i] = requantized(parts[i], target.value_or(parts[0]));
    if (target) {
      patch_.remove(*target->node);
      patch_.replace(concat,
                     {concat.op, inputs, {target->name}, concat.attributes, concat.label()});
    } else {
      pick_codes(concat, inputs, parts[0]);
    }
  }

  const Graph& graph_;
  Links links_;
  CodeFinder finder_;
  Patch patch_;
  /// The codes of each float value that has some.
  NameMap<Codes> sources_;
};

}  // namespace

Graph quantize_early(const Graph& graph) {
  const Links links(graph);
  const CodeFinder finder(graph, links);
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    if (node.op != "QuantizeLinear" || !finder.of(&node)) continue;
    std::string floats = node.inputs[0];
    std::string codes = node.outputs[0];
    for (const Node* before = nullptr; (before = links.producer(floats)) != nullptr;) {
      if (!only_picks_values(*before) || before->outputs.size() > 1 ||
          links.sole_consumer(floats) == nullptr) {
        break;
      }
      floats = before->inputs[0];
      Node on_codes = *before;
      on_codes.name = before->label();
      on_codes.inputs[0] = patch.fresh_name(floats);
      on_codes.outputs[0] = std::exchange(codes, on_codes.inputs[0]);
      patch.replace(*before, std::move(on_codes));
    }
    patch.replace(node, like(node, floats, codes));
  }
  return patch.apply();
}

Graph dequantize_late(const Graph& graph) {
  return DequantizeSinker(graph).run();
}

}  // namespace bitfold
