// Weights are copied once, straight into the result. Everything else is built in small strings
// first, so that each weight's offset in the file is known, and can be padded to a cache line.
#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/arithmetic.h"
#include "onnx/descriptions.h"
#include "onnx/functions.h"
#include "onnx/graph_writer.h"
#include "onnx/model_file.h"
#include "onnx/standard_form.h"

namespace bitfold {
namespace onnx {
namespace {

constexpr int64_t kIrVersion = 10;
constexpr int64_t kAlignment = 64;
/// Below this, padding would cost more space than mapping saves time.
constexpr int64_t kLeastAlignedBytes = 1024;
/// Other runtimes map each external tensor by itself.
constexpr int64_t kExternalAlignment = 4096;
constexpr std::string_view kExternalNameKey = "onnx:external_data";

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
  if (const std::string domain = description_of(graph, kDomainKey); !domain.empty()) {
    message.add_string(ModelField::kDomain, domain);
  }
  if (const std::string version = description_of(graph, kModelVersionKey); !version.empty()) {
    message.add_int64(ModelField::kModelVersion, std::strtoll(version.c_str(), nullptr, 10));
  }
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
    if (key.starts_with(kFieldPrefix)) continue;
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

/// The GraphProto's field for an initializer whose elements are in another file.
std::string external_initializer(const std::string& name, const Tensor& tensor,
                                 const std::string& location, int64_t offset) {
  std::string bytes = tensor_type_fields(name, tensor);
  Builder<TensorField> message(bytes);
  const auto add_entry = [&](const char* key, const std::string& value) {
    Builder<EntryField> entry(message, TensorField::kExternalData);
    entry.add_string(EntryField::kKey, key);
    entry.add_string(EntryField::kValue, value);
  };
  add_entry("location", location);
  add_entry("offset", std::to_string(offset));
  add_entry("length", std::to_string(tensor.bytes()));
  message.add_enum(TensorField::kDataLocation, 1);
  return field_head(GraphField::kInitializer, std::ssize(bytes)) + bytes;
}

/// The ModelProto up to where its graph starts, which is at an aligned offset. The padding is a
/// doc string that the real one, coming later, overrides.
std::string model_head(const Graph& graph, int64_t graph_bytes) {
  const std::string fields = model_fields(graph);
  const std::string text = description_of(graph, kModelDocKey);
  return fields + aligned_head(std::ssize(fields), [&](const std::string& padding) {
           std::string head;
           Builder<ModelField> message(head);
           message.add_string(ModelField::kDocString, padding);
           message.add_string(ModelField::kDocString, text);
           return head + field_head(ModelField::kGraph, graph_bytes);
         });
}

/// A file as small strings, each of which the elements of a tensor may follow.
class FileLayout {
 public:
  int64_t size() const { return size_; }

  void append(std::string text, const Tensor* tensor = nullptr) {
    size_ += std::ssize(text) + (tensor != nullptr ? tensor->bytes() : 0);
    pieces_.emplace_back(std::move(text), tensor);
  }
  void prepend(std::string text) {
    size_ += std::ssize(text);
    pieces_.emplace(pieces_.begin(), std::move(text), nullptr);
  }

  Tensor bytes() const {
    Tensor file(DType::kUint8, {size_});
    auto* end = reinterpret_cast<char*>(file.data());
    for (const auto& [text, tensor] : pieces_) {
      end = std::copy(text.begin(), text.end(), end);
      if (tensor == nullptr) continue;
      end = std::copy_n(reinterpret_cast<const char*>(tensor->data()), tensor->bytes(), end);
    }
    return file;
  }

 private:
  std::vector<std::pair<std::string, const Tensor*>> pieces_;
  int64_t size_ = 0;
};

/// The ONNX file and the external one. With an empty `location`, all goes into the first.
std::pair<FileLayout, FileLayout> lay_out_files(const Graph& graph, const std::string& location) {
  FileLayout model;
  FileLayout external;
  model.append(graph_structure(graph));
  for (const auto& [name, tensor] : graph.constants) {
    if (location.empty() || tensor.bytes() < kExternalAlignment) {
      model.append(initializer_head(name, tensor, model.size()), &tensor);
      continue;
    }
    const int64_t offset = round_up(external.size(), kExternalAlignment);
    model.append(external_initializer(name, tensor, location, offset));
    external.append(std::string(offset - external.size(), '\0'), &tensor);
  }
  model.prepend(model_head(graph, model.size()));
  return {std::move(model), std::move(external)};
}

}  // namespace
}  // namespace onnx

ModelBytes serialize_model(const Graph& graph, int64_t most_bytes) {
  const Graph standard = onnx::in_standard_form(graph);
  if (const auto whole = onnx::lay_out_files(standard, "").first; whole.size() <= most_bytes) {
    return {whole.bytes()};
  }
  std::string name = onnx::description_of(graph, onnx::kExternalNameKey);
  if (name.empty()) name = "model.onnx.data";
  const auto [model, external] = onnx::lay_out_files(standard, name);
  if (model.size() > kMostOnnxBytes) {
    bad_input("the graph takes {} bytes without its weights, but ONNX allows 2 GB", model.size());
  }
  return {model.bytes(), name, external.bytes()};
}

Tensor serialize_onnx(const Graph& graph) {
  const ModelBytes bytes = serialize_model(graph);
  if (bytes.external_name.empty()) return bytes.model;
  bad_input("the model takes {} bytes, but one ONNX file holds at most 2 GB", bytes.size());
}

void name_external_data(Graph& graph, const std::string& name) {
  graph.metadata[std::string(onnx::kExternalNameKey)] = name;
}

}  // namespace bitfold
