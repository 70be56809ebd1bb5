// The steps of lower(), in order.
#pragma once

#include "graph/graph.h"

namespace bitfold {

/// Gives each recurrence its weights. It computes in integers if the product before it is dynamic.
Graph lower_recurrences(Graph graph);

/// Turns each Gemm or MatMul with a constant matrix into bitfold.Linear, with its bias, and spells
/// out any other Gemm as a MatMul.
Graph lower_products(const Graph& graph);

/// Makes one node of a QuantizeLinear and the Clip that keeps its codes to fewer than 8 bits.
Graph absorb_code_limits(Graph graph);

/// Makes one node of each SiLU.
Graph fuse_swish(Graph graph);

/// Gives convolutions and pools channels-last images, and keeps that order through the operators
/// that do not care, so that Transposes remain only at the borders.
Graph move_channels_last(const Graph& graph);

/// Joins consecutive Transposes, and drops those that change nothing.
Graph merge_transposes(Graph graph);

/// Shifts int8 activations by 128.
Graph make_codes_unsigned(const Graph& graph);

/// Runs each layer with a uint16 input as two, on the high bytes and on the low ones.
Graph split_wide_codes(Graph graph);

/// Moves each QuantizeLinear up, past operators that only move or pick values.
Graph quantize_early(const Graph& graph);

/// Moves each DequantizeLinear down past such operators, and cancels it against a QuantizeLinear.
Graph dequantize_late(const Graph& graph);

/// Makes one node of each layer, pool or elementwise operator, the DequantizeLinears before it, and
/// the residual, activation and QuantizeLinear after it.
Graph fuse_operators(const Graph& graph);

}  // namespace bitfold
