// The rules that find the parts of a transformer in the plain operators that exporters write.
#pragma once

#include "passes/rewrite.h"

namespace bitfold {

// These belong to simplify(), and give operators of opset 21.

void recognize_gelu(Rewrite& rewrite, const Node& node);
void recognize_layer_norm(Rewrite& rewrite, const Node& node);
/// Folds a Mul or Add after a normalization into its gain and offset.
void fold_norm_affine(Rewrite& rewrite, const Node& node);
/// Attention, RotaryEmbedding and RMSNormalization, which came after opset 21.
void spell_out_newer_operator(Rewrite& rewrite, const Node& node);
/// Turns a MatMul whose constant is on the left, a vector or a stack into products by matrices.
void normalize_matmul(Rewrite& rewrite, const Node& node);

// These belong to lower().

void recognize_rms_norm(Rewrite& rewrite, const Node& node);
void fuse_attention(Rewrite& rewrite, const Node& node);
/// Takes the Transposes and scalar factors around a fused attention into it.
void absorb_into_attention(Rewrite& rewrite, const Node& node);
/// Where just the first or the last token is read, computes no other.
void narrow_to_token(Rewrite& rewrite, const Node& node);

/// Applies the rules of lower(), to a graph that may have a use for them.
Graph lower_transformers(Graph graph);

bool has_attention(const Graph& graph);

/// Makes a kInt8AttentionOp of each attention whose result is rounded dynamically anyway.
Graph round_attention(Graph graph);

/// Takes the normalization and the Mul before each bitfold.DynamicQuantize into it.
Graph merge_into_dynamic_quantize(Graph graph);

}  // namespace bitfold
