#include <algorithm>
#include <optional>

#include "graph/own_format.h"
#include "graph/patch.h"
#include "onnx/descriptions.h"
#include "onnx/graph_reader.h"
#include "onnx/message.h"
#include "onnx/model_file.h"
#include "onnx/node_reader.h"

namespace bitfold {
namespace onnx {
namespace {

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

void read_descriptions(std::string_view model, std::string_view graph,
                       NameMap<std::string>& metadata) {
  NameMap<std::string_view> texts;
  int64_t version = 0;
  for (Message<ModelField> message(model); message.next();) {
    message.read(ModelField::kDomain, texts[std::string(kDomainKey)]);
    message.read(ModelField::kDocString, texts[std::string(kModelDocKey)]);
    message.read(ModelField::kModelVersion, version);
  }
  for (Message<GraphField> message(graph); message.next();) {
    std::string_view part;
    if (message.read(GraphField::kDocString, part)) texts[std::string(kGraphDocKey)] = part;
    if (!message.read(GraphField::kInput, part) && !message.read(GraphField::kOutput, part))
      continue;
    std::string_view name;
    std::string_view text;
    for (Message<ValueInfoField> port(part); port.next();) {
      port.read(ValueInfoField::kName, name);
      port.read(ValueInfoField::kDocString, text);
    }
    texts[port_doc_key(name)] = text;
  }
  for (const auto& [key, text] : texts) {
    if (!text.empty()) metadata.emplace(key, text);
  }
  if (version != 0) metadata.emplace(kModelVersionKey, std::to_string(version));
}

Graph read_model(std::string_view bytes, TensorReader& tensors) {
  if (bytes.empty()) bad_input("the file is empty, not an ONNX model");
  std::vector<std::string_view> graphs;
  std::vector<std::string_view> imports;
  std::vector<std::string_view> metadata;
  std::vector<std::string_view> functions;
  for (Message<ModelField> message(bytes); message.next();) {
    message.read(ModelField::kGraph, graphs);
    message.read(ModelField::kOpsetImport, imports);
    message.read(ModelField::kMetadata, metadata);
    message.read(ModelField::kFunctions, functions);
  }
  if (graphs.size() != 1) {
    bad_input("found {} graphs: the file is truncated, or is not an ONNX model", graphs.size());
  }
  Graph graph = read_graph(graphs[0], functions, tensors);
  graph.opset = read_opset(imports, graph);
  for (const std::string_view entry : metadata) graph.metadata.insert(read_entry(entry));
  read_descriptions(bytes, graphs[0], graph.metadata);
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
  return parse_onnx(ModelBytes{bytes});
}

Graph parse_onnx(const ModelBytes& bytes) {
  onnx::TensorReader tensors(std::make_shared<const Tensor>(bytes.model), {});
  if (!bytes.external_name.empty()) tensors.provide(bytes.external_name, bytes.external);
  return onnx::parse_model(std::as_bytes(bytes.model.values<uint8_t>()), tensors);
}

}  // namespace bitfold
