#pragma once

#include <optional>
#include <vector>

#include "kernels/kernel_set.h"
#include "numerics/encoded_weights.h"
#include "ops/linear/layout.h"

namespace bitfold {

/// A layer's weights as panels for a GEMM kernel: ready to use, or packed as in kernels/expand.h.
class Panels {
 public:
  /// For an int8 kernel, the scales are left to the epilogue.
  Panels(const LayerShape& shape, const PanelLayout& layout, const EncodedWeights& weights,
         const KernelSet& kernels);
  /// Refers to panels that are ready, from pack_panel(). Allocates nothing.
  explicit Panels(const std::byte* ready) : data_(ready) {}

  /// 0 if the panels are ready to use.
  int packed_bits() const { return bits_; }
  int64_t bytes() const { return storage_.bytes(); }
  /// PairedTerms::columns, if the layout is paired.
  const int32_t* column_terms() const { return column_terms_.data(); }
  /// A panel as it lies in memory.
  std::span<const std::byte> stored(int64_t index, const PanelLayout::Panel& panel) const;
  /// How to write a packed panel to `scratch`, which has expanded_bytes().
  ExpandCall expansion(const PanelLayout& layout, int64_t index, std::byte* scratch) const;

  static int64_t expanded_bytes(const PanelLayout& layout);

 private:
  void shift_into_pairs(const PanelLayout& layout);
  void pack_labels_of(const LayerShape& shape, const PanelLayout& layout,
                      const EncodedWeights& weights, const KernelSet& kernels);
  void pack_parameters_of(const LayerShape& shape, const PanelLayout& layout,
                          const EncodedWeights& weights);

  Tensor storage_;
  const std::byte* data_ = nullptr;
  int bits_ = 0;
  int64_t panel_bytes_ = 0;
  std::vector<int32_t> column_terms_;
  Tensor table_;
  std::optional<Tensor> small_table_;
  /// Each [panel][what ExpandCall takes].
  std::optional<Tensor> zeros_;
  std::optional<Tensor> factors_;
  int64_t tap_steps_ = 0;
  int64_t group_steps_ = 0;
};

}  // namespace bitfold
