#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// A model, and where it lies.
struct StoredModel {
  Graph graph;
  /// The ONNX file, then those of its external data.
  std::vector<std::string> files;
  /// Of all of them.
  int64_t bytes = 0;
};

/// Maps an ONNX file. Aligned weights are not copied. The nodes come out sorted.
StoredModel read_stored_model(const std::filesystem::path& path);

inline Graph read_onnx(const std::filesystem::path& path) {
  return read_stored_model(path).graph;
}

/// The files of a model, in memory, as uint8 tensors.
struct ModelBytes {
  Tensor model;
  /// The file beside it that holds its weights; the name is empty if there is none.
  std::string external_name;
  Tensor external;

  int64_t size() const { return model.size() + external.size(); }
};

/// Reads a model from its bytes, which the graph's constants may share.
Graph parse_onnx(const ModelBytes& bytes);
Graph parse_onnx(const Tensor& bytes);

/// Protobuf's limit.
inline constexpr int64_t kMostOnnxBytes = (int64_t{1} << 31) - 1;

/// The files of a model. The same graph always gives the same bytes. If one file would have more
/// than `most_bytes`, the weights go to a second, each on a page of its own.
ModelBytes serialize_model(const Graph& graph, int64_t most_bytes = kMostOnnxBytes);

/// The bytes of one ONNX file that holds the weights too.
Tensor serialize_onnx(const Graph& graph);

/// Says what serialize_model() is to call the second file of this graph and of those made from it.
void name_external_data(Graph& graph, const std::string& name);

}  // namespace bitfold
