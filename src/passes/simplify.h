#pragma once

#include "graph/graph.h"

namespace bitfold {

/// Rewrites a model into the plain form that the quantizer and the runtime expect. The result is
/// standard ONNX at kOpset, but for graph/inner_form.h, with the same inputs, outputs and metadata,
/// and in it:
///  - what can be computed ahead of time is a constant, except DequantizeLinear of a constant,
///    layers that run only once lowered, and results of over 256 MiB from far smaller inputs;
///  - there is no Constant or Dropout, and an Identity only where an output needs one;
///  - BatchNormalization, and Mul and Add by a constant per channel, are folded into the float
///    weights of the Conv or Gemm before them; any other BatchNormalization is a Mul and an Add;
///  - a zero Pad before a Conv is that Conv's padding;
///  - a Gemm with constant float weights has transA = 0, transB = 1 and alpha = beta = 1, and its
///    bias, if constant and the same for every row, is a vector; a MatMul of a matrix by a constant
///    float matrix is such a Gemm, unless another layer needs that matrix as it is;
///  - a mean over all of a 1-D or 2-D image is GlobalAveragePool, then Flatten if it drops those
///    axes; one that keeps the last of three axes stays, as part of a layer normalisation;
///  - a Reshape to [batch, the rest] is a Flatten, and others have a constant shape where they can;
///  - hard-swish is one HardSwish node, however the exporter spelled it.
/// Rejects a graph with operators that Bitfold lacks, and names them all.
Graph simplify(Graph graph);

/// The same, except that each BatchNormalization of float32 constants stays, so that it can train.
Graph simplify_around_batch_norm(Graph graph);

}  // namespace bitfold
