// Weights are copied once, straight into the result. Everything else is built in small strings
// first, so that each weight's offset in the file is known, and can be padded to a cache line.
#include <algorithm>
#include <limits>
#include <set>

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

Tensor serialize_onnx(const Graph& model) {
  const Graph graph = onnx::with_standard_recurrences(model);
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
