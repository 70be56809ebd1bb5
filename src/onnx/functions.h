#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace bitfold::onnx {

/// The definition of an operator of graph/own_format.h; absent for others. It has Constant nodes
/// rather than constants, and its ports have no types.
std::optional<Graph> function_body(std::string_view op);

}  // namespace bitfold::onnx
