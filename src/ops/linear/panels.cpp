#include "ops/linear/panels.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "ops/linear/packing.h"

namespace bitfold {
namespace {

bool is_integer_kernel(const PanelLayout& layout) {
  return layout.kernel.weight_bytes == 1;
}

bool stays_packed(const LayerShape& shape, const PanelLayout& layout,
                  const EncodedWeights& weights) {
  // Below this, the memory saved is not worth expanding the weights for each band.
  constexpr int64_t kLeastBytes = int64_t{48} << 10;
  const int64_t step = layout.kernel.group;
  // Padding needs a weight of zero, which a table may lack, and a step lies within one group.
  return weights.bits < 8 * layout.kernel.weight_bytes && layout.bytes() >= kLeastBytes &&
         shape.group_inputs() % step == 0 &&
         (weights.group_size % step == 0 || weights.group_size == shape.group_inputs());
}

/// The labels of a panel's outputs, a byte or a float16 each, in the model's order.
WeightSource labels_of_panel(const EncodedWeights& weights, const PanelLayout::Panel& panel,
                             Tensor& buffer) {
  const int64_t depth = element_count(weights.shape) / weights.outputs();
  if (weights.bits == 16)
    return source_of(weights.labels, weights.axis).from(panel.first_output, 2);
  const std::span<uint8_t> labels = buffer.mutable_values<uint8_t>();
  if (weights.axis == 0) {
    unpack_labels(weights.labels, weights.bits, panel.first_output * depth,
                  labels.first(panel.columns * depth));
    return {buffer.data(), depth, 1};
  }
  for (int64_t k = 0; k < depth; ++k) {
    unpack_labels(weights.labels, weights.bits, k * weights.outputs() + panel.first_output,
                  labels.subspan(k * panel.columns, panel.columns));
  }
  return {buffer.data(), 1, panel.columns};
}

/// `planes` starts as zeros.
void cut_into_planes(const uint8_t* __restrict labels, int64_t units, int bits,
                     uint8_t* __restrict planes) {
  for (int64_t unit = 0; unit < units; ++unit, labels += kLabelUnit) {
    for (int field = 8, done = 0; field > 0; field /= 2) {
      if ((bits & field) == 0) continue;
      const uint64_t mask = ((uint64_t{1} << field) - 1) * 0x0101010101010101;
      for (int64_t line = 0; line < 8; ++line) {
        uint8_t* plane = planes + line * field / 8 * kLabelLine;
        for (int64_t i = 0; i < kLabelLine; i += 8) {
          uint64_t from = 0;
          uint64_t to = 0;
          std::memcpy(&from, labels + line * kLabelLine + i, 8);
          std::memcpy(&to, plane + i, 8);
          to |= (from >> done & mask) << (line * field % 8);
          std::memcpy(plane + i, &to, 8);
        }
      }
      planes += field * kLabelLine;
      done += field;
    }
  }
}

Tensor padded_table(const Tensor& table, DType dtype) {
  Tensor padded = Tensor::zeros(dtype, {256});
  const Tensor entries = table.cast(dtype);
  std::copy_n(entries.data(), entries.bytes(), padded.data());
  return padded;
}

}  // namespace

Panels::Panels(const LayerShape& shape, const PanelLayout& layout, const EncodedWeights& weights,
               const KernelSet& kernels) {
  if (!layout.paired && stays_packed(shape, layout, weights)) {
    pack_labels_of(shape, layout, weights, kernels);
    pack_parameters_of(shape, layout, weights);
  } else {
    const Tensor values =
        is_integer_kernel(layout) ? integer_codes(weights) : decode_weights(weights);
    storage_ = pack_panels(shape, layout, source_of(values, weights.axis), kernels);
  }
  if (layout.paired) shift_into_pairs(layout);
  data_ = storage_.data();
}

void Panels::shift_into_pairs(const PanelLayout& layout) {
  constexpr int kShift = 64;
  const int64_t group = layout.kernel.group;
  column_terms_.resize(layout.padded_columns());
  for (int64_t index = 0; index < layout.panels(); ++index) {
    const PanelLayout::Panel panel = layout.panel(index);
    const int64_t step = round_up(panel.columns, layout.kernel.lanes) * group;
    std::vector<int32_t> products(step);
    for (int64_t at = 0; at < panel.bytes; at += 2 * step) {
      int8_t* __restrict first =
          reinterpret_cast<int8_t*>(storage_.data()) + panel.offset_bytes + at;
      int8_t* __restrict second = first + step;
      int32_t* __restrict sums = products.data();
      for (int64_t i = 0; i < step; ++i) {
        first[i] = static_cast<int8_t>(first[i] - kShift);
        second[i] = static_cast<int8_t>(second[i] + kShift);
        sums[i] += static_cast<int16_t>(first[i] * second[i]);
      }
    }
    for (int64_t i = 0; i < step; ++i) column_terms_[panel.first_column + i / group] += products[i];
  }
}

int64_t Panels::expanded_bytes(const PanelLayout& layout) {
  return round_up(layout.width * layout.depth, kLabelUnit) * layout.kernel.weight_bytes;
}

void Panels::pack_labels_of(const LayerShape& shape, const PanelLayout& layout,
                            const EncodedWeights& weights, const KernelSet& kernels) {
  bits_ = weights.bits;
  const int64_t units = ceil_div(layout.width * layout.depth, kLabelUnit);
  panel_bytes_ = units * bits_ * kLabelLine;
  storage_ = Tensor::zeros(DType::kUint8, {layout.panels() * panel_bytes_});
  PanelLayout of_labels = layout;
  of_labels.kernel.weight_bytes = bits_ == 16 ? 2 : 1;
  Tensor unpacked(DType::kUint8, {units * kLabelUnit});
  Tensor ordered = Tensor::zeros(DType::kUint8, {units * kLabelUnit});
  Tensor scratch(DType::kUint8, {packing_scratch_bytes(of_labels)});
  for (int64_t index = 0; index < layout.panels(); ++index) {
    const PanelLayout::Panel panel = layout.panel(index);
    std::byte* stored = storage_.data() + index * panel_bytes_;
    pack_panel(shape, of_labels, panel.columns, labels_of_panel(weights, panel, unpacked), kernels,
               bits_ == 16 ? stored : ordered.data(), scratch.data());
    if (bits_ == 16) continue;
    cut_into_planes(ordered.values<uint8_t>().data(), units, bits_,
                    reinterpret_cast<uint8_t*>(stored));
  }
}

void Panels::pack_parameters_of(const LayerShape& shape, const PanelLayout& layout,
                                const EncodedWeights& weights) {
  const bool integer = is_integer_kernel(layout);
  const int64_t step = layout.kernel.group;
  const bool grouped = weights.group_size > 0;
  tap_steps_ = (grouped ? shape.group_inputs() : layout.depth) / step;
  group_steps_ = grouped ? weights.group_size / step : tap_steps_;
  if (bits_ == 16) return;
  const DType dtype = integer ? DType::kInt8 : DType::kFloat32;
  table_ = padded_table(weights.table, dtype);
  if (weights.table.dtype() == DType::kInt8)
    small_table_ = padded_table(weights.table, DType::kInt8);

  const int64_t taps = grouped ? shape.taps() : 1;
  const int64_t tap_groups = ceil_div(tap_steps_, group_steps_);
  const int64_t groups = taps * tap_groups;
  const auto in_panel_order = [&](const Tensor& parameters) {
    const std::span<const float> from = parameters.values<float>();
    Tensor ordered =
        Tensor::zeros(DType::kFloat32, {layout.panels(), groups * layout.width * step});
    for (int64_t index = 0; index < layout.panels(); ++index) {
      const PanelLayout::Panel panel = layout.panel(index);
      float* to = ordered.rows(index, index + 1).mutable_values<float>().data();
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t own = group % tap_groups * taps + group / tap_groups;
        for (int64_t column = 0; column < panel.columns; ++column) {
          const int64_t output = panel.first_output + column;
          const int64_t at =
              weights.axis == 0 ? output * groups + own : own * shape.outputs + output;
          std::fill_n(to + column * step, step, from[at]);
        }
        to += round_up(panel.columns, layout.kernel.lanes) * step;
      }
    }
    return integer ? ordered.cast(DType::kInt32).cast(dtype) : ordered;  // Bytes wrap.
  };
  if (weights.zeros) zeros_ = in_panel_order(weight_zeros(weights));
  if (weights.zeros || weights.multipliers || (weights.scales && !integer)) {
    factors_ = in_panel_order(weight_factors(weights, !integer));
  }
}

std::span<const std::byte> Panels::stored(int64_t index, const PanelLayout::Panel& panel) const {
  if (bits_ == 0) return {data_ + panel.offset_bytes, static_cast<size_t>(panel.bytes)};
  return {data_ + index * panel_bytes_, static_cast<size_t>(panel_bytes_)};
}

ExpandCall Panels::expansion(const PanelLayout& layout, int64_t index, std::byte* scratch) const {
  const GemmKernel& kernel = layout.kernel;
  const auto row = [&](const std::optional<Tensor>& rows) {
    return rows ? rows->data() + index * (rows->bytes() / layout.panels()) : nullptr;
  };
  return {.labels = reinterpret_cast<const uint8_t*>(data_ + index * panel_bytes_),
          .bits = bits_,
          .table = table_.data(),
          .steps = layout.depth / kernel.group,
          .step_elements = round_up(layout.panel(index).columns, kernel.lanes) * kernel.group,
          .zeros = row(zeros_),
          .factors = row(factors_),
          .tap_steps = tap_steps_,
          .group_steps = group_steps_,
          .small_table = small_table_ ? small_table_->values<int8_t>().data() : nullptr,
          .panel = scratch};
}

}  // namespace bitfold
