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

/// Reads a model from a uint8 tensor of its bytes, which the graph's constants may share.
Graph parse_onnx(const Tensor& bytes);

/// The bytes of an ONNX file, as a uint8 tensor. The same graph always gives the same bytes.
Tensor serialize_onnx(const Graph& graph);

}  // namespace bitfold
