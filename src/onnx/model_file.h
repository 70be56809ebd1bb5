#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "graph/graph.h"

namespace bitfold {

/// Maps an ONNX file. Aligned weights are not copied. The nodes come out sorted.
Graph read_onnx(const std::filesystem::path& path);

/// Reads a model from a uint8 tensor of its bytes, which the graph's constants may share.
Graph parse_onnx(const Tensor& bytes);

/// The bytes of an ONNX file, as a uint8 tensor. The same graph always gives the same bytes.
Tensor serialize_onnx(const Graph& graph);

}  // namespace bitfold
