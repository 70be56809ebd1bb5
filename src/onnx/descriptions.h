// What a model says of itself beside its `metadata_props`. In a Graph these fields are entries of
// the metadata, which every pass keeps; the writer puts them back in their own places.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace bitfold::onnx {

inline constexpr std::string_view kFieldPrefix = "onnx:";
inline constexpr std::string_view kDomainKey = "onnx:domain";
inline constexpr std::string_view kModelVersionKey = "onnx:model_version";
inline constexpr std::string_view kModelDocKey = "onnx:doc_string";
inline constexpr std::string_view kGraphDocKey = "onnx:graph.doc_string";

inline std::string port_doc_key(std::string_view port) {
  return std::string("onnx:doc_string of ").append(port);
}

/// Empty if the model has none.
inline std::string description_of(const Graph& graph, std::string_view key) {
  const auto found = graph.metadata.find(key);
  return found == graph.metadata.end() ? "" : found->second;
}

}  // namespace bitfold::onnx
