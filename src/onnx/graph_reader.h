#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"
#include "onnx/tensor_reader.h"

namespace bitfold::onnx {

/// Reads a GraphProto, given the model's FunctionProtos. Calls of functions other than Bitfold's
/// own are replaced by their bodies, and If, Loop and Scan take the form of graph/inner_form.h.
/// The main graph's values keep their names. The nodes are not sorted.
Graph read_graph(std::string_view bytes, std::span<const std::string_view> functions,
                 TensorReader& tensors);

}  // namespace bitfold::onnx
