// What a runtime other than Bitfold's own needs of a model. ONNX Runtime makes an integer kernel of
// a node only if a DequantizeLinear feeds each input and a QuantizeLinear alone takes the result.
// place_quantizers() sees to that, and the rest is here.
#pragma once

#include "quantize/recipe.h"

namespace bitfold {

/// Whether the target runs such a layer in its integer kernels, or else at the speed of float.
bool runs_well_on(Target target, const LayerRecipe& recipe);

/// Rejects a recipe that the target does not run well, and names the option to change.
void check_target(Target target, const LayerRecipe& recipe);

/// WeightRecipe::code_bits. Without VNNI, ONNX Runtime adds two products of a weight and a uint8 in
/// 16 bits, which holds them only for 7-bit weights.
constexpr int code_bits_on(Target target) {
  return target == Target::kOnnxRuntime ? 7 : 8;
}

/// Respells a quantized graph in the operators that ONNX Runtime folds and fuses.
Graph respell_for_onnxruntime(const Graph& graph);

}  // namespace bitfold
