#include "onnx/node_reader.h"

#include "graph/inner_form.h"
#include "onnx/message.h"

namespace bitfold::onnx {
namespace {

Dim read_dim(std::string_view bytes) {
  int64_t value = -1;
  std::string symbol;
  for (Message<DimField> message(bytes); message.next();) {
    message.read(DimField::kValue, value);
    message.read(DimField::kParam, symbol);
  }
  if (value >= 0) return value;
  // Exporters write these for sizes that have no name, and that need not equal one another.
  if (symbol.empty() || symbol == "?" || symbol == "-1" || symbol == "None") return {};
  return Dim::symbol(std::move(symbol));
}

ValueType read_tensor_type(std::string_view bytes) {
  ValueType type;
  for (Message<TensorTypeField> message(bytes); message.next();) {
    if (int64_t number = 0; message.read(TensorTypeField::kElementType, number)) {
      type.dtype = dtype_from_onnx(number);
    }
    if (std::string_view shape; message.read(TensorTypeField::kShape, shape)) {
      Dims& dims = type.dims.emplace();
      for (Message<ShapeField> sizes(shape); sizes.next();) {
        if (std::string_view dim; sizes.read(ShapeField::kDim, dim)) dims.push_back(read_dim(dim));
      }
    }
  }
  return type;
}

}  // namespace

bool is_default_domain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

std::string operator_name(std::string_view domain, std::string_view type) {
  return is_default_domain(domain) ? std::string(type) : fmt::format("{}.{}", domain, type);
}

Port read_port(std::string_view bytes) {
  Port port;
  std::string_view type;
  for (Message<ValueInfoField> message(bytes); message.next();) {
    message.read(ValueInfoField::kName, port.name);
    message.read(ValueInfoField::kType, type);
  }
  if (port.name.empty()) bad_input("an input or output of the graph has no name");
  for (Message<TypeField> message(type); message.next();) {
    if (std::string_view tensor; message.read(TypeField::kTensorType, tensor)) {
      port.type = with_context(fmt::format("value '{}'", port.name),
                               [&] { return read_tensor_type(tensor); });
    }
  }
  return port;
}

StoredAttribute StoredAttribute::of(std::string_view bytes) {
  StoredAttribute attribute{.bytes = bytes};
  for (Message<AttributeField> message(bytes); message.next();) {
    message.read(AttributeField::kName, attribute.name);
    message.read(AttributeField::kReference, attribute.reference);
    if (std::string_view graph; message.read(AttributeField::kGraph, graph))
      attribute.graph = graph;
  }
  return attribute;
}

std::optional<Attribute> StoredAttribute::value(TensorReader& tensors) const {
  int64_t declared = 0;
  AttributeType seen = AttributeType::kUndefined;
  int64_t integer = 0;
  float real = 0;
  std::string text;
  std::string_view tensor;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> texts;
  for (Message<AttributeField> message(bytes); message.next();) {
    message.read(AttributeField::kType, declared);
    if (message.read(AttributeField::kInt, integer)) seen = AttributeType::kInt;
    if (message.read(AttributeField::kFloat, real)) seen = AttributeType::kFloat;
    if (message.read(AttributeField::kString, text)) seen = AttributeType::kString;
    if (message.read(AttributeField::kTensor, tensor)) seen = AttributeType::kTensor;
    if (message.read(AttributeField::kInts, integers)) seen = AttributeType::kInts;
    if (message.read(AttributeField::kFloats, reals)) seen = AttributeType::kFloats;
    if (message.read(AttributeField::kStrings, texts)) seen = AttributeType::kStrings;
  }
  // Zeros and empty lists may have only their type in the file, and old files have no type.
  // clang-format off
  switch (declared != 0 ? static_cast<AttributeType>(declared) : seen) {
    case AttributeType::kInt: return integer;
    case AttributeType::kFloat: return real;
    case AttributeType::kString: return text;
    case AttributeType::kTensor: return tensors.read(tensor).value;
    case AttributeType::kInts: return integers;
    case AttributeType::kFloats: return reals;
    case AttributeType::kStrings: return texts;
    default: return std::nullopt;
  }
  // clang-format on
}

StoredNode StoredNode::of(std::string_view bytes) {
  StoredNode stored;
  Node& node = stored.node;
  std::string_view domain;
  for (Message<NodeField> message(bytes); message.next();) {
    message.read(NodeField::kInput, node.inputs);
    message.read(NodeField::kOutput, node.outputs);
    message.read(NodeField::kName, node.name);
    message.read(NodeField::kOpType, node.op);
    message.read(NodeField::kDomain, domain);
    message.read(NodeField::kOverload, stored.overload);
    if (std::string_view part; message.read(NodeField::kAttribute, part)) {
      stored.attributes.push_back(StoredAttribute::of(part));
    }
  }
  if (node.op.empty()) bad_input("node '{}' has no operator", node.label());
  node.op = operator_name(domain, node.op);
  if (node.op.starts_with(kInnerDomain)) bad_input("operator {} is not supported", node.op);
  if (node.outputs.empty()) bad_input("{} has no output", node.description());
  return stored;
}

}  // namespace bitfold::onnx
