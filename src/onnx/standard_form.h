#pragma once

#include "graph/graph.h"

namespace bitfold::onnx {

/// Joins each recurrence of graph/inner_form.h and the MatMul before it into ONNX's own operator,
/// and makes each table a Reshape.
Graph in_standard_form(const Graph& graph);

}  // namespace bitfold::onnx
