#include "onnx/graph_writer.h"

#include <set>

#include "graph/inner_form.h"
#include "graph/patch.h"
#include "graph/scopes.h"
#include "onnx/descriptions.h"

namespace bitfold::onnx {
namespace {

/// Adds an attribute's value to its message, and gives its type.
struct AttributeWriter {
  Builder<AttributeField>& message;

  AttributeType operator()(int64_t value) const {
    message.add_int64(AttributeField::kInt, value);
    return AttributeType::kInt;
  }
  AttributeType operator()(float value) const {
    message.add_float(AttributeField::kFloat, value);
    return AttributeType::kFloat;
  }
  AttributeType operator()(const std::string& value) const {
    message.add_string(AttributeField::kString, value);
    return AttributeType::kString;
  }
  AttributeType operator()(const Tensor& value) const {
    std::string bytes = tensor_head("", value, "");
    bytes.append(reinterpret_cast<const char*>(value.data()), value.bytes());
    message.add_message(AttributeField::kTensor, bytes);
    return AttributeType::kTensor;
  }
  AttributeType operator()(const std::vector<int64_t>& values) const {
    for (const int64_t value : values) message.add_int64(AttributeField::kInts, value);
    return AttributeType::kInts;
  }
  AttributeType operator()(const std::vector<float>& values) const {
    for (const float value : values) message.add_float(AttributeField::kFloats, value);
    return AttributeType::kFloats;
  }
  AttributeType operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) message.add_string(AttributeField::kStrings, value);
    return AttributeType::kStrings;
  }
};

/// Built apart, since a nested builder drops an empty message, and here empty ones have a meaning:
/// an unknown size, and a scalar's shape.
std::string shape_bytes(const Dims& dims) {
  std::string shape;
  for (const Dim& dim : dims) {
    std::string size;
    if (dim.is_number()) {
      Builder<DimField>(size).add_int64(DimField::kValue, dim.value());
    } else if (!dim.is_unknown()) {
      Builder<DimField>(size).add_string(DimField::kParam, dim.text());
    }
    Builder<ShapeField>(shape).add_message(ShapeField::kDim, size);
  }
  return shape;
}

void write_port(Builder<ValueInfoField> message, const Port& port, const std::string& text = "") {
  message.add_string(ValueInfoField::kName, port.name);
  if (!text.empty()) message.add_string(ValueInfoField::kDocString, text);
  if (port.type.dtype == DType::kUndefined) return;
  Builder<TypeField> type(message, ValueInfoField::kType);
  Builder<TensorTypeField> tensor(type, TypeField::kTensorType);
  tensor.add_enum(TensorTypeField::kElementType, static_cast<int32_t>(port.type.dtype));
  if (port.type.dims) tensor.add_message(TensorTypeField::kShape, shape_bytes(*port.type.dims));
}

class ScopeWriter {
 public:
  explicit ScopeWriter(const Graph& graph) : graph_(graph), scopes_(graph), names_(graph) {}

  std::string main_graph() {
    std::string bytes = nodes_of(Scopes::kMain);
    Builder<GraphField> message(bytes);
    message.add_string(GraphField::kName, graph_.name.empty() ? "graph" : graph_.name);
    if (const std::string text = description_of(graph_, kGraphDocKey); !text.empty()) {
      message.add_string(GraphField::kDocString, text);
    }
    const auto write_ports = [&](GraphField field, const std::vector<Port>& ports) {
      for (const Port& port : ports) {
        write_port({message, field}, port, description_of(graph_, port_doc_key(port.name)));
      }
    };
    write_ports(GraphField::kInput, graph_.inputs);
    write_ports(GraphField::kOutput, graph_.outputs);
    return bytes;
  }

 private:
  using Values = std::span<const std::string>;

  std::string nodes_of(size_t scope) {
    std::string bytes;
    Builder<GraphField> message(bytes);
    for (const size_t index : scopes_.nodes(scope)) {
      Node node = graph_.nodes[index];
      // ONNX Runtime rejects two nodes of one name.
      while (!node.name.empty() && !labels_.insert(node.name).second)
        node.name += fmt::format("_{}", index);
      const size_t inner = scopes_.first_scope_of(index);
      const Values inputs = node.inputs;
      if (node.op == kIfOp) {
        const size_t count = node.outputs.size();
        write_node({message, GraphField::kNode}, {"If", {inputs[0]}, node.outputs, {}, node.name},
                   {{"then_branch", subgraph(inner, {}, inputs.subspan(1, count))},
                    {"else_branch", subgraph(inner + 1, {}, inputs.last(count))}});
      } else if (node.op == kLoopEndOp) {
        const Node& start = graph_.nodes[scopes_.start_of(index)];
        Node loop{"Loop", start.inputs, node.outputs, {}, node.name};
        loop.inputs.resize(start.outputs.size());
        write_node({message, GraphField::kNode}, loop,
                   {{"body", subgraph(inner, start.outputs, inputs.subspan(1))}});
      } else {
        write_node({message, GraphField::kNode}, node);
      }
    }
    return bytes;
  }

  /// Runtimes infer the types, but for those of a loop's counter and condition.
  std::string subgraph(size_t scope, Values inputs, Values results) {
    std::string bytes = nodes_of(scope);
    Builder<GraphField> message(bytes);
    message.add_string(GraphField::kName, fmt::format("g{}", scope));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DType dtype = i == 0 ? DType::kInt64 : i == 1 ? DType::kBool : DType::kUndefined;
      write_port({message, GraphField::kInput}, {inputs[i], {dtype, Dims{}}});
    }
    // Each output has to be a value of its own, made by one of the subgraph's nodes.
    std::set<std::string> unclaimed;
    for (const size_t index : scopes_.nodes(scope)) {
      unclaimed.insert(graph_.nodes[index].outputs.begin(), graph_.nodes[index].outputs.end());
    }
    for (const std::string& result : results) {
      const std::string name = unclaimed.erase(result) > 0 ? result : names_.fresh_name(result);
      if (name != result) write_node({message, GraphField::kNode}, {"Identity", {result}, {name}});
      write_port({message, GraphField::kOutput}, {name});
    }
    return bytes;
  }

  const Graph& graph_;
  Scopes scopes_;
  Patch names_;
  std::set<std::string> labels_;
};

}  // namespace

std::string tensor_type_fields(const std::string& name, const Tensor& tensor) {
  std::string bytes;
  Builder<TensorField> message(bytes);
  for (const int64_t size : tensor.shape()) message.add_int64(TensorField::kDims, size);
  message.add_enum(TensorField::kDataType, static_cast<int32_t>(tensor.dtype()));
  if (!name.empty()) message.add_string(TensorField::kName, name);
  return bytes;
}

std::string tensor_head(const std::string& name, const Tensor& tensor, const std::string& padding) {
  std::string bytes = tensor_type_fields(name, tensor);
  if (!padding.empty()) Builder<TensorField>(bytes).add_string(TensorField::kDocString, padding);
  return bytes + field_head(TensorField::kRawData, tensor.bytes());
}

std::string domain_of(const Node& node) {
  const size_t dot = node.op.rfind('.');
  return dot == std::string::npos || is_control_flow(node) ? "" : node.op.substr(0, dot);
}

void write_node(Builder<NodeField> message, const Node& node,
                const NameMap<std::string>& subgraphs) {
  for (const std::string& input : node.inputs) message.add_string(NodeField::kInput, input);
  for (const std::string& output : node.outputs) message.add_string(NodeField::kOutput, output);
  if (!node.name.empty()) message.add_string(NodeField::kName, node.name);
  const std::string domain = domain_of(node);
  message.add_string(NodeField::kOpType, node.op.substr(domain.empty() ? 0 : domain.size() + 1));
  for (const auto& [name, value] : node.attributes) {
    Builder<AttributeField> attribute(message, NodeField::kAttribute);
    attribute.add_string(AttributeField::kName, name);
    const AttributeType type = std::visit(AttributeWriter{attribute}, value);
    attribute.add_enum(AttributeField::kType, static_cast<int32_t>(type));
  }
  for (const auto& [name, graph] : subgraphs) {
    Builder<AttributeField> attribute(message, NodeField::kAttribute);
    attribute.add_string(AttributeField::kName, name);
    attribute.add_message(AttributeField::kGraph, graph);
    attribute.add_enum(AttributeField::kType, static_cast<int32_t>(AttributeType::kGraph));
  }
  if (!domain.empty()) message.add_string(NodeField::kDomain, domain);
}

std::string graph_structure(const Graph& graph) {
  return ScopeWriter(graph).main_graph();
}

}  // namespace bitfold::onnx
