// Weights are copied once, straight into the result. Everything else is built in small strings
// first, so that each weight's offset in the file is known, and can be padded to a cache line.
#include <algorithm>
#include <limits>
#include <protozero/pbf_builder.hpp>
#include <set>

#include "onnx/functions.h"
#include "onnx/model_file.h"
#include "onnx/schema.h"

namespace bitfold {
namespace onnx {
namespace {

template <class Field>
using Builder = protozero::pbf_builder<Field>;

constexpr int64_t kIrVersion = 10;
constexpr int64_t kAlignment = 64;
/// Below this, padding would cost more space than mapping saves time.
constexpr int64_t kLeastAlignedBytes = 1024;

/// The start of a length-delimited field: its key and its length.
template <class Field>
std::string field_head(Field field, int64_t length) {
  std::string head;
  protozero::add_varint_to_buffer(
      &head, protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&head, length);
  return head;
}

/// `make_head(padding)` for the least padding that makes it end aligned, if it starts at `offset`.
/// It takes a search, since padding can lengthen the lengths that enclose it.
template <class MakeHead>
std::string aligned_head(int64_t offset, const MakeHead& make_head) {
  std::string head = make_head("");
  for (std::string padding; (offset + std::ssize(head)) % kAlignment != 0;) {
    padding += ' ';
    head = make_head(padding);
  }
  return head;
}

/// A TensorProto, up to where its elements start.
std::string tensor_head(const std::string& name, const Tensor& tensor, const std::string& padding) {
  std::string bytes;
  Builder<TensorField> message(bytes);
  for (const int64_t size : tensor.shape()) message.add_int64(TensorField::kDims, size);
  message.add_enum(TensorField::kDataType, static_cast<int32_t>(tensor.dtype()));
  if (!name.empty()) message.add_string(TensorField::kName, name);
  if (!padding.empty()) message.add_string(TensorField::kDocString, padding);
  return bytes + field_head(TensorField::kRawData, tensor.bytes());
}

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

/// Empty for ONNX's own operators.
std::string domain_of(const Node& node) {
  const size_t dot = node.op.rfind('.');
  return dot == std::string::npos ? "" : node.op.substr(0, dot);
}

void write_node(Builder<NodeField> message, const Node& node) {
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
  if (!domain.empty()) message.add_string(NodeField::kDomain, domain);
}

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

void write_port(Builder<ValueInfoField> message, const Port& port) {
  message.add_string(ValueInfoField::kName, port.name);
  Builder<TypeField> type(message, ValueInfoField::kType);
  Builder<TensorTypeField> tensor(type, TypeField::kTensorType);
  tensor.add_enum(TensorTypeField::kElementType, static_cast<int32_t>(port.type.dtype));
  if (port.type.dims) tensor.add_message(TensorTypeField::kShape, shape_bytes(*port.type.dims));
}

/// The GraphProto, but for its initializers.
std::string graph_structure(const Graph& graph) {
  std::string bytes;
  Builder<GraphField> message(bytes);
  for (const Node& node : graph.nodes) write_node({message, GraphField::kNode}, node);
  message.add_string(GraphField::kName, graph.name.empty() ? "graph" : graph.name);
  for (const Port& input : graph.inputs) write_port({message, GraphField::kInput}, input);
  for (const Port& output : graph.outputs) write_port({message, GraphField::kOutput}, output);
  return bytes;
}

void write_function(Builder<FunctionField> message, const std::string& op, const Graph& body) {
  const size_t dot = op.rfind('.');
  message.add_string(FunctionField::kName, op.substr(dot + 1));
  for (const Port& input : body.inputs) message.add_string(FunctionField::kInput, input.name);
  for (const Port& output : body.outputs) message.add_string(FunctionField::kOutput, output.name);
  for (const Node& node : body.nodes) write_node({message, FunctionField::kNode}, node);
  message.add_string(FunctionField::kDomain, op.substr(0, dot));
  Builder<OpsetField>(message, FunctionField::kOpsetImport)
      .add_int64(OpsetField::kVersion, body.opset);
}

/// The ModelProto, but for its graph. That comes last, so that no truncated file is a valid one.
std::string model_fields(const Graph& graph) {
  std::string bytes;
  Builder<ModelField> message(bytes);
  message.add_int64(ModelField::kIrVersion, kIrVersion);
  message.add_string(ModelField::kProducerName, "bitfold");
  std::set<std::string> domains{""};
  for (const Node& node : graph.nodes) domains.insert(domain_of(node));
  for (const std::string& domain : domains) {
    Builder<OpsetField> import(message, ModelField::kOpsetImport);
    import.add_string(OpsetField::kDomain, domain);
    import.add_int64(OpsetField::kVersion, domain.empty() ? graph.opset : 1);
  }
  std::set<std::string> ops;
  for (const Node& node : graph.nodes) ops.insert(node.op);
  for (const std::string& op : ops) {
    if (const auto body = function_body(op))
      write_function({message, ModelField::kFunctions}, op, *body);
  }
  for (const auto& [key, value] : graph.metadata) {
    Builder<EntryField> entry(message, ModelField::kMetadata);
    entry.add_string(EntryField::kKey, key);
    entry.add_string(EntryField::kValue, value);
  }
  return bytes;
}

/// The GraphProto's field for an initializer that starts at `offset`, up to its elements.
std::string initializer_head(const std::string& name, const Tensor& tensor, int64_t offset) {
  const auto make_head = [&](const std::string& padding) {
    const std::string head = tensor_head(name, tensor, padding);
    return field_head(GraphField::kInitializer, std::ssize(head) + tensor.bytes()) + head;
  };
  return tensor.bytes() < kLeastAlignedBytes ? make_head("") : aligned_head(offset, make_head);
}

/// The ModelProto up to where its graph starts, which is at an aligned offset.
std::string model_head(const Graph& graph, int64_t graph_bytes) {
  const std::string fields = model_fields(graph);
  return fields + aligned_head(std::ssize(fields), [&](const std::string& padding) {
           std::string head;
           if (!padding.empty())
             Builder<ModelField>(head).add_string(ModelField::kDocString, padding);
           return head + field_head(ModelField::kGraph, graph_bytes);
         });
}

}  // namespace
}  // namespace onnx

Tensor serialize_onnx(const Graph& graph) {
  const std::string structure = onnx::graph_structure(graph);
  int64_t graph_bytes = std::ssize(structure);
  std::vector<std::pair<std::string, const Tensor*>> initializers;
  for (const auto& [name, tensor] : graph.constants) {
    initializers.emplace_back(onnx::initializer_head(name, tensor, graph_bytes), &tensor);
    graph_bytes += std::ssize(initializers.back().first) + tensor.bytes();
  }
  const std::string head = onnx::model_head(graph, graph_bytes) + structure;
  const int64_t total = std::ssize(head) - std::ssize(structure) + graph_bytes;
  if (total > std::numeric_limits<int32_t>::max()) {
    bad_input("the model takes {} bytes, but one ONNX file holds at most 2 GB", total);
  }

  Tensor file(DType::kUint8, {total});
  auto* end = std::copy(head.begin(), head.end(), reinterpret_cast<char*>(file.data()));
  for (const auto& [tensor_head, tensor] : initializers) {
    end = std::copy(tensor_head.begin(), tensor_head.end(), end);
    end = std::copy_n(reinterpret_cast<const char*>(tensor->data()), tensor->bytes(), end);
  }
  return file;
}

}  // namespace bitfold
