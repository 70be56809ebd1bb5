#pragma once

#include "graph/graph.h"

namespace bitfold::onnx {

/// Joins each recurrence of graph/inner_form.h and the MatMul before it into ONNX's own operator.
Graph with_standard_recurrences(const Graph& graph);

}  // namespace bitfold::onnx
