#include <algorithm>
#include <optional>

#include "graph/own_format.h"
#include "graph/patch.h"
#include "onnx/message.h"
#include "onnx/model_file.h"
#include "onnx/tensor_reader.h"

namespace bitfold {
namespace onnx {
namespace {

bool is_default_domain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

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

/// Sequences and maps get an undefined element type.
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

/// Leaves out attributes that a Node cannot hold, such as subgraphs. No operator that Bitfold has
/// takes one, so such a node is reported later, together with the other missing operators.
void read_attribute(std::string_view bytes, TensorReader& tensors, Node& node) {
  std::string name;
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
    message.read(AttributeField::kName, name);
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
    case AttributeType::kInt: node.attributes[name] = integer; break;
    case AttributeType::kFloat: node.attributes[name] = real; break;
    case AttributeType::kString: node.attributes[name] = std::move(text); break;
    case AttributeType::kTensor: node.attributes[name] = tensors.read(tensor).value; break;
    case AttributeType::kInts: node.attributes[name] = std::move(integers); break;
    case AttributeType::kFloats: node.attributes[name] = std::move(reals); break;
    case AttributeType::kStrings: node.attributes[name] = std::move(texts); break;
    default: break;
  }
  // clang-format on
}

Node read_node(std::string_view bytes, TensorReader& tensors) {
  Node node;
  std::string_view domain;
  std::vector<std::string_view> attributes;
  for (Message<NodeField> message(bytes); message.next();) {
    message.read(NodeField::kInput, node.inputs);
    message.read(NodeField::kOutput, node.outputs);
    message.read(NodeField::kName, node.name);
    message.read(NodeField::kOpType, node.op);
    message.read(NodeField::kDomain, domain);
    message.read(NodeField::kAttribute, attributes);
  }
  if (node.op.empty()) bad_input("node '{}' has no operator", node.label());
  if (!is_default_domain(domain)) node.op = fmt::format("{}.{}", domain, node.op);
  if (node.outputs.empty()) bad_input("{} has no output", node.description());
  with_context(node.description(), [&] {
    for (const std::string_view attribute : attributes) read_attribute(attribute, tensors, node);
  });
  return node;
}

Graph read_graph(std::string_view bytes, TensorReader& tensors) {
  Graph graph;
  for (Message<GraphField> message(bytes); message.next();) {
    std::string_view part;
    if (message.read(GraphField::kNode, part)) {
      graph.nodes.push_back(read_node(part, tensors));
    } else if (message.read(GraphField::kInitializer, part)) {
      NamedTensor constant = tensors.read(part);
      if (constant.name.empty()) bad_input("an initializer has no name");
      if (!graph.constants.emplace(constant.name, std::move(constant.value)).second) {
        bad_input("initializer '{}' is defined twice", constant.name);
      }
    } else if (message.read(GraphField::kInput, part)) {
      graph.inputs.push_back(read_port(part));
    } else if (message.read(GraphField::kOutput, part)) {
      graph.outputs.push_back(read_port(part));
    } else if (message.read(GraphField::kSparseInitializer, part)) {
      bad_input("sparse initializers are not supported; export the model with dense weights");
    } else {
      message.read(GraphField::kName, graph.name);
    }
  }
  if (graph.outputs.empty()) bad_input("the graph has no outputs");
  std::erase_if(graph.inputs,
                [&](const Port& port) { return graph.constants.contains(port.name); });
  return graph;
}

/// The version of ONNX's own operators. A model made wholly of other domains' need not give one.
int64_t read_opset(const std::vector<std::string_view>& imports, const Graph& graph) {
  for (const std::string_view import : imports) {
    std::string_view domain;
    int64_t version = 0;
    for (Message<OpsetField> message(import); message.next();) {
      message.read(OpsetField::kDomain, domain);
      message.read(OpsetField::kVersion, version);
    }
    if (is_default_domain(domain)) return version;
  }
  const auto is_standard = [](const Node& node) { return node.op.find('.') == std::string::npos; };
  if (imports.empty() || std::any_of(graph.nodes.begin(), graph.nodes.end(), is_standard)) {
    bad_input("the model names no opset, so it may be truncated; export or copy it again");
  }
  return kOpset;
}

Graph read_model(std::string_view bytes, TensorReader& tensors) {
  if (bytes.empty()) bad_input("the file is empty, not an ONNX model");
  std::vector<std::string_view> graphs;
  std::vector<std::string_view> imports;
  std::vector<std::string_view> metadata;
  for (Message<ModelField> message(bytes); message.next();) {
    message.read(ModelField::kGraph, graphs);
    message.read(ModelField::kOpsetImport, imports);
    message.read(ModelField::kMetadata, metadata);
  }
  if (graphs.size() != 1) {
    bad_input("found {} graphs: the file is truncated, or is not an ONNX model", graphs.size());
  }
  Graph graph = read_graph(graphs[0], tensors);
  graph.opset = read_opset(imports, graph);
  for (const std::string_view entry : metadata) graph.metadata.insert(read_entry(entry));
  const auto format = graph.metadata.find(kFormatKey);
  if (format != graph.metadata.end() && format->second != kFormatVersion) {
    bad_input("it has format {} of Bitfold, but this version reads format {}; upgrade Bitfold",
              format->second, kFormatVersion);
  }
  return sort_nodes(std::move(graph));
}

Graph parse_model(std::span<const std::byte> bytes, TensorReader& tensors) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("version https://git-lfs")) {
    bad_input("this is a Git LFS pointer, not an ONNX model; run `git lfs pull`");
  }
  try {
    return read_model(text, tensors);
  } catch (const protozero::exception&) {
    bad_input("the file is truncated or corrupt, or is not an ONNX model; export or copy it again");
  }
}

}  // namespace
}  // namespace onnx

StoredModel read_stored_model(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  onnx::TensorReader tensors(file, path);
  StoredModel model{
      with_context(path.string(), [&] { return onnx::parse_model(file->bytes(), tensors); }),
      {path.string()},
      std::ssize(file->bytes())};
  for (const auto& [external, bytes] : tensors.files_read()) {
    model.files.push_back(external.string());
    model.bytes += bytes;
  }
  return model;
}

Graph parse_onnx(const Tensor& bytes) {
  onnx::TensorReader tensors(std::make_shared<const Tensor>(bytes), {});
  return onnx::parse_model(std::as_bytes(bytes.values<uint8_t>()), tensors);
}

}  // namespace bitfold
