#pragma once

#include <vector>

#include "kernels/kernel_set.h"
#include "ops/linear/layout.h"
#include "ops/linear/winograd_choice.h"

namespace bitfold {

/// All that a Winograd layer derives from its constants. The transformed filters are rounded to
/// int8 again, with a scale for each tap of each output.
struct WinogradWeights {
  /// `codes` are the layer's int8 weights, and `bias` is in the units of their sums.
  WinogradWeights(const WinogradChoice& choice, const Tensor& codes, std::vector<int32_t> bias,
                  int32_t input_zero, const KernelSet& kernels);

  /// Of one tap's product.
  PanelLayout layout;
  int side;
  int taps;
  /// These three hold each panel's taps one after another. `offsets` take the zero points of the
  /// input's taps out of the sums, and `scales` bring those to the units of `bias`.
  Tensor panels;
  Tensor offsets;
  Tensor scales;
  /// Padded by a whole panel.
  std::vector<int32_t> bias;
  /// For WinogradInputCall.
  std::vector<uint8_t> padding;
  std::vector<float> input_factors;
  std::vector<float> input_offsets;
};

}  // namespace bitfold
