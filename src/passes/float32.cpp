#include <algorithm>
#include <array>

#include "graph/own_format.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

bool is_other_float(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBfloat16 || dtype == DType::kFloat64;
}

void make_float32(Tensor& tensor) {
  if (is_other_float(tensor.dtype())) tensor = tensor.cast(DType::kFloat32);
}

void make_float32(Node& node) {
  constexpr std::array<std::string_view, 7> kNamesOfTypes{
      "to",        "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision",
      "stash_type"};
  for (auto& [name, value] : node.attributes) {
    if (auto* tensor = std::get_if<Tensor>(&value)) make_float32(*tensor);
    auto* number = std::get_if<int64_t>(&value);
    if (number != nullptr && is_other_float(static_cast<DType>(*number)) &&
        std::ranges::count(kNamesOfTypes, name) != 0) {
      *number = static_cast<int64_t>(DType::kFloat32);
    }
  }
}

Node cast_node(const std::string& from, const std::string& to, DType dtype) {
  return {"Cast", {from}, {to}, {{"to", static_cast<int64_t>(dtype)}}};
}

/// The float32 values that stand for ports inside the graph, and the Casts between the two.
struct PortCasts {
  NameMap<std::string> inner_names;
  std::vector<Node> casts;
  /// Outputs that a Cast of their own makes already.
  std::vector<std::string> settled;
};

PortCasts port_casts(const Graph& graph) {
  const Links links(graph);
  Patch names(graph);
  PortCasts found;
  const auto inner_name = [&](const Port& port) {
    return found.inner_names[port.name] = names.fresh_name(port.name + "_float");
  };
  const auto is_cast = [](const Node* node) { return node->op == "Cast"; };
  for (const Port& input : graph.inputs) {
    if (is_other_float(input.type.dtype) &&
        !std::ranges::all_of(links.consumers(input.name), is_cast)) {
      found.casts.push_back(cast_node(input.name, inner_name(input), DType::kFloat32));
    }
  }
  for (const Port& output : graph.outputs) {
    const bool is_input =
        links.producer(output.name) == nullptr && graph.constant(output.name) == nullptr;
    if (!is_other_float(output.type.dtype) || is_input || found.inner_names.contains(output.name))
      continue;
    if (links.producer(output.name, "Cast") != nullptr && links.consumers(output.name).empty()) {
      found.settled.push_back(output.name);
    } else {
      found.casts.push_back(cast_node(inner_name(output), output.name, output.type.dtype));
    }
  }
  return found;
}

}  // namespace

Graph compute_in_float32(Graph graph) {
  // Bitfold's own files compute in float32, and what they store in 16 bits must stay so.
  if (graph.metadata.contains(kFormatKey)) return graph;
  PortCasts ports = port_casts(graph);
  for (auto& constant : graph.constants) make_float32(constant.second);
  for (const auto& [outer, inner] : ports.inner_names) {
    if (auto constant = graph.constants.extract(outer)) graph.constants[inner] = constant.mapped();
  }
  const auto rename = [&](std::string& name) {
    if (ports.inner_names.contains(name)) name = ports.inner_names.at(name);
  };
  for (Node& node : graph.nodes) {
    if (std::ranges::count(ports.settled, node.outputs[0]) == 0) make_float32(node);
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
  }
  if (ports.casts.empty()) return graph;
  graph.nodes.insert(graph.nodes.begin(), ports.casts.begin(), ports.casts.end());
  return sort_nodes(std::move(graph));
}

}  // namespace bitfold
