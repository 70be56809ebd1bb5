#include "ops/inference.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "base/platform.h"
#include "graph/inner_form.h"
#include "graph/scopes.h"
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
  if (!type.dims) return;
  if (type.dims->size() > kMostAxes) bad_input("a value has more than {} axes", kMostAxes);
  int64_t count = 1;
  for (const Dim& dim : *type.dims) {
    if (!dim.is_number() || dim.value() == 0) continue;
    if (dim.value() < 0) bad_input("shape {} has a negative size", dims_text(*type.dims));
    if (dim.value() > kMostElements / count) {
      bad_input("shape {} is too large: the limit is {} elements", dims_text(*type.dims),
                kMostElements);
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

/// Tries each likely rank for the inputs that have none. What holds for every rank that the
/// operator accepts is known: usually the element types, and sometimes the ranks.
std::vector<ValueType> infer_without_ranks(const Operator& op, const Node& node,
                                           std::span<const Operand> inputs,
                                           const std::vector<size_t>& unranked) {
  constexpr size_t kLikelyRanks = 9;
  std::optional<std::vector<ValueType>> common;
  std::vector<Operand> guessed(inputs.begin(), inputs.end());
  for (size_t rank = 0; rank < kLikelyRanks; ++rank) {
    for (const size_t i : unranked) guessed[i].type.dims = Dims(rank);
    std::vector<ValueType> types;
    try {
      types = op.infer({node, guessed});
    } catch (const Error&) {
      continue;
    }
    if (!common) common = types;
    for (size_t i = 0; i < std::min(types.size(), common->size()); ++i) {
      ValueType& type = (*common)[i];
      // Several such inputs need not have the same rank.
      const bool agrees = unranked.size() == 1 && type.dims && types[i].dims &&
                          type.dims->size() == types[i].dims->size();
      type = {type.dtype, agrees ? std::optional(Dims(type.dims->size())) : std::nullopt};
    }
  }
  return common.value_or(std::vector<ValueType>(node.outputs.size()));
}

std::vector<ValueType> infer_known(const Node& node, std::span<const Operand> inputs) {
  const Operator& op = operator_of(node);
  std::vector<size_t> unranked;
  for (size_t i = 0; i < inputs.size() && !is_control_flow(node); ++i) {
    if (node.input(i).empty()) continue;
    if (inputs[i].type.dtype == DType::kUndefined)
      return std::vector<ValueType>(node.outputs.size());
    if (!inputs[i].type.dims) unranked.push_back(i);
    expect_sane_sizes(inputs[i].type);
  }
  if (!unranked.empty()) return infer_without_ranks(op, node, inputs, unranked);
  try {
    return op.infer({node, inputs});
  } catch (const ValueNeeded&) {
    return std::vector<ValueType>(node.outputs.size());
  }
}

std::vector<ValueType> infer_outputs(const Node& node, std::span<const Operand> inputs) {
  std::vector<ValueType> outputs = infer_known(node, inputs);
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
  std::vector<Tensor> results;
  std::vector<void*> targets;
  for (const ValueType& output : outputs) {
    if (!output.is_concrete()) bad_input("its result has no definite size, or too large a one");
    targets.push_back(results.emplace_back(output.dtype, output.shape()).data());
  }
  if (std::all_of(results.begin(), results.end(), [](const Tensor& t) { return t.size() == 0; })) {
    return results;
  }

  NodeCache cache;
  const Site site{node, inputs};
  const Step step = bind_step(op, {site, outputs, default_kernel_set(), 1, cache});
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

Step bind_step(const Operator& op, const Binding& binding) {
  if (op.bind == nullptr) bad_input("it is malformed, or the ranks of its inputs are not declared");
  return op.bind(binding);
}

std::vector<ValueType> infer_node(const Node& node, std::span<const Operand> inputs) {
  try {
    return infer_outputs(node, inputs);
  } catch (Error& error) {
    error.add_context(node.description());  // Too costly to make in advance.
    throw;
  }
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

NameMap<ValueType> infer_types(const Graph& graph, bool name_sizes) {
  NameMap<ValueType> types;
  const auto define = [&](const std::string& value, ValueType type) {
    types[value] = name_sizes ? with_named_sizes(std::move(type), value) : std::move(type);
  };
  for (const auto& [name, constant] : graph.constants) {
    types.emplace_hint(types.end(), name, ValueType::of(constant));
  }
  for (const Port& input : graph.inputs) define(input.name, input.type);
  const std::vector<bool> conditional = conditional_nodes(graph);
  for (const Node& node : graph.nodes) {
    std::vector<ValueType> outputs(node.outputs.size());
    unless_unreached(conditional[&node - graph.nodes.data()],
                     [&] { outputs = infer_node(node, operands_of(node, graph, types)); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!node.outputs[i].empty()) define(node.outputs[i], std::move(outputs[i]));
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
