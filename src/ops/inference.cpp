#include "ops/inference.h"

#include <algorithm>
#include <utility>

#include "base/platform.h"
#include "ops/registry.h"

namespace bitfold {
namespace {

const Operator& operator_of(const Node& node) {
  const Operator* op = find_operator(node.op);
  if (op == nullptr) bad_input("this operator is not supported");
  return *op;
}

/// Rejects sizes whose products could overflow. A zero among them is no excuse, since operators
/// also multiply the others.
void expect_sane_sizes(const ValueType& type) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (!type.dims) return;
  int64_t count = 1;
  for (const Dim& dim : *type.dims) {
    if (!dim.is_number() || dim.value() == 0) continue;
    if (dim.value() < 0) bad_input("shape {} has a negative size", dims_text(*type.dims));
    if (dim.value() > kMostElements / count) {
      bad_input("shape {} is too large", dims_text(*type.dims));
    }
    count *= dim.value();
  }
}

/// Operators work out `elements` in 64 bits and at any length. This keeps what the type can hold.
void limit_elements(ValueType& type) {
  if (!type.elements) return;
  if (!type.can_have_elements()) {
    type.elements.reset();
  } else if (type.dtype == DType::kInt32) {
    for (Dim& element : *type.elements) {
      if (element.is_number()) element = static_cast<int32_t>(element.value());
    }
  }
}

std::vector<ValueType> infer_outputs(const Node& node, std::span<const Operand> inputs) {
  const Operator& op = operator_of(node);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.input(i).empty() && !inputs[i].type.dims) {
      return std::vector<ValueType>(node.outputs.size());
    }
    expect_sane_sizes(inputs[i].type);
  }
  std::vector<ValueType> outputs = op.infer({node, inputs});
  for (size_t i = outputs.size(); i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty())
      bad_input("output {} ('{}') is not supported", i, node.outputs[i]);
  }
  outputs.resize(node.outputs.size());
  for (ValueType& output : outputs) {
    expect_sane_sizes(output);
    limit_elements(output);
  }
  return outputs;
}

std::vector<Tensor> evaluate_outputs(const Node& node, std::span<const Operand> inputs,
                                     std::span<const ValueType> outputs) {
  const Operator& op = operator_of(node);
  if (op.evaluate != nullptr) return op.evaluate({node, inputs});
  if (op.bind == nullptr) fail("this operator cannot run until the graph is simplified");
  std::vector<Tensor> results;
  std::vector<void*> targets;
  for (const ValueType& output : outputs) {
    targets.push_back(results.emplace_back(output.dtype, output.shape()).data());
  }
  if (std::all_of(results.begin(), results.end(), [](const Tensor& t) { return t.size() == 0; })) {
    return results;
  }

  NodeCache cache;
  const Site site{node, inputs};
  const Step step = op.bind({site, outputs, default_kernel_set(), 1, cache});
  if (!step.run) return {site.constant(0).reshaped(outputs[0].shape())};
  std::vector<const void*> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    sources.push_back(site.has(i) ? site.constant(i).data() : nullptr);
  }
  const std::shared_ptr<std::byte> scratch = allocate(step.scratch_bytes);
  ThreadPool pool(1);
  step.run({sources, targets, scratch.get(), pool});
  return results;
}

}  // namespace

std::vector<ValueType> infer_node(const Node& node, std::span<const Operand> inputs) {
  return with_context(node.description(), [&] { return infer_outputs(node, inputs); });
}

std::vector<Operand> operands_of(const Node& node, const Graph& graph,
                                 const NameMap<ValueType>& types) {
  std::vector<Operand> operands;
  operands.reserve(node.inputs.size());
  for (const std::string& input : node.inputs) {
    if (input.empty()) {
      operands.emplace_back();
    } else if (const Tensor* constant = graph.constant(input)) {
      operands.push_back({ValueType::of(*constant), constant});
    } else if (const auto found = types.find(input); found != types.end()) {
      operands.push_back({found->second});
    } else {
      bad_input("{} reads '{}' before anything defines it", node.description(), input);
    }
  }
  return operands;
}

NameMap<ValueType> infer_types(const Graph& graph) {
  NameMap<ValueType> types;
  for (const auto& [name, constant] : graph.constants) {
    types.emplace_hint(types.end(), name, ValueType::of(constant));
  }
  for (const Port& input : graph.inputs) types[input.name] = input.type;
  for (const Node& node : graph.nodes) {
    std::vector<ValueType> outputs = infer_node(node, operands_of(node, graph, types));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!node.outputs[i].empty()) types[node.outputs[i]] = std::move(outputs[i]);
    }
  }
  return types;
}

NameMap<ValueType> infer_types(Graph graph, std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    graph.inputs[i].type = ValueType::of(inputs[i].dtype(), inputs[i].shape());
  }
  return infer_types(graph);
}

std::optional<Tensor> constant_from_type(const ValueType& type) {
  if (!type.elements) return std::nullopt;
  const std::optional<std::vector<int64_t>> values = numbers_of(*type.elements);
  if (!values) return std::nullopt;
  return Tensor::of(type.shape(), *values).cast(type.dtype);
}

std::vector<Tensor> evaluate_node(const Node& node, std::span<const Operand> inputs,
                                  std::span<const ValueType> outputs) {
  return with_context(node.description(), [&] { return evaluate_outputs(node, inputs, outputs); });
}

}  // namespace bitfold
