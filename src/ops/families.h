// Each file of operators lists its own, and registry.cpp joins the lists.
#pragma once

#include <span>

#include "ops/operator.h"

namespace bitfold {

std::span<const Operator> attention_operators();
std::span<const Operator> binary_operators();
std::span<const Operator> bytewise_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> concat_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> decode_operators();
std::span<const Operator> dynamic_operators();
std::span<const Operator> embedding_operators();
std::span<const Operator> fourier_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> instance_norm_operators();
std::span<const Operator> logic_operators();
std::span<const Operator> layer_norm_operators();
std::span<const Operator> matmul_operators();
std::span<const Operator> newer_attention_operators();
std::span<const Operator> observe_operators();
std::span<const Operator> pad_operators();
std::span<const Operator> pick_channels_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> recurrence_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> reshape_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> rewritten_operators();
std::span<const Operator> sampling_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> softmax_operators();
std::span<const Operator> transpose_operators();
std::span<const Operator> unary_operators();

}  // namespace bitfold
