#include "ops/pad.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

enum class PadMode { kConstant, kEdge, kReflect, kWrap };

PadMode pad_mode_of(const Node& node) {
  const auto mode = node.get<std::string>("mode", "constant");
  if (mode == "constant") return PadMode::kConstant;
  if (mode == "edge") return PadMode::kEdge;
  if (mode == "reflect") return PadMode::kReflect;
  if (mode == "wrap") return PadMode::kWrap;
  bad_input("mode '{}' is not constant, edge, reflect or wrap", mode);
}

std::vector<ValueType> infer_pad(const Site& site) {
  pad_mode_of(site.node);
  expect_scalar_like_first(site, 2);
  Dims dims = site.dims(0);
  const Dims amounts = pad_amounts(site).value_or(Dims(2 * dims.size()));
  for (size_t i = 0; i < dims.size(); ++i) {
    dims[i] = dims[i] + (amounts[i] + amounts[dims.size() + i]);
  }
  return {{site.dtype(0), std::move(dims)}};
}

/// One axis of the output: `before` new positions, then `kept` of the input's, then new ones again.
struct PaddedAxis {
  int64_t size;
  int64_t before;
  int64_t kept;
  /// Between the input's positions, in bytes.
  int64_t stride;

  /// Which of the kept positions an output position shows; -1 for the constant.
  int64_t source(int64_t position, PadMode mode) const {
    const int64_t i = position - before;
    if (i >= 0 && i < kept) return i;
    if (mode == PadMode::kConstant) return -1;
    if (mode == PadMode::kEdge || kept == 1) return i < 0 ? 0 : kept - 1;
    const int64_t period = mode == PadMode::kWrap ? kept : 2 * (kept - 1);
    const int64_t phase = (i % period + period) % period;
    return phase < kept ? phase : period - phase;
  }
};

/// Writes the output a row at a time. A row runs along the last axis that is padded, and all the
/// axes after that one make up each of its cells.
class PadRows {
 public:
  PadRows(const Binding& binding, const Shape& amounts)
      : mode_(pad_mode_of(binding.node)),
        bytes_(addressable_bytes(binding.dtype(0))),
        has_value_(binding.has(2)) {
    const Shape from = binding.shape(0);
    const Shape to = binding.output_shape();
    const Shape strides = dense_strides(from);
    size_t last_padded = 0;
    for (size_t i = 0; i < from.size(); ++i) {
      const int64_t before = amounts[i];
      const int64_t after = amounts[from.size() + i];
      const int64_t cropped = std::max<int64_t>(-before, 0);
      const int64_t kept = std::max<int64_t>(from[i] - cropped + std::min<int64_t>(after, 0), 0);
      if (kept == 0 && mode_ != PadMode::kConstant) {
        bad_input("pads {} leave nothing of axis {} of {}", shape_text(amounts), i,
                  shape_text(from));
      }
      axes_.push_back({to[i], std::max<int64_t>(before, 0), kept, strides[i] * bytes_});
      if (kept > 0) first_kept_ += cropped * strides[i] * bytes_;
      if (before != 0 || after != 0) last_padded = i;
    }
    row_ = axes_[last_padded];
    axes_.resize(last_padded);
    std::reverse(axes_.begin(), axes_.end());
    rows_ = element_count(std::span(to).first(last_padded));
  }

  void operator()(const Call& call) const {
    const int64_t grain = ceil_div(kTaskElements * bytes_, row_.size * row_.stride);
    call.pool.for_ranges(rows_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) write_row(call, row);
    });
  }

 private:
  /// Null if the whole row is the constant.
  const std::byte* source_row(const Call& call, int64_t row) const {
    const std::byte* x = call.input<std::byte>(0) + first_kept_;
    for (const PaddedAxis& axis : axes_) {
      const int64_t position = axis.source(row % axis.size, mode_);
      if (position < 0) return nullptr;
      x += position * axis.stride;
      row /= axis.size;
    }
    return row_.kept > 0 ? x : nullptr;
  }

  void write_row(const Call& call, int64_t row) const {
    static constexpr uint64_t kZero = 0;
    const int64_t cell = row_.stride;
    const std::byte* x = source_row(call, row);
    std::byte* y = call.output<std::byte>() + row * row_.size * cell;
    const auto write_new = [&](int64_t begin, int64_t end) {
      if (x == nullptr || mode_ == PadMode::kConstant) {
        fill_elements(y + begin * cell, (end - begin) * cell / bytes_,
                      has_value_ ? call.inputs[2] : &kZero, bytes_);
        return;
      }
      for (int64_t i = begin; i < end; ++i) {
        std::memcpy(y + i * cell, x + row_.source(i, mode_) * cell, cell);
      }
    };
    if (x == nullptr) {
      write_new(0, row_.size);
      return;
    }
    write_new(0, row_.before);
    std::memcpy(y + row_.before * cell, x, row_.kept * cell);
    write_new(row_.before + row_.kept, row_.size);
  }

  PadMode mode_;
  int bytes_;
  bool has_value_;
  std::vector<PaddedAxis> axes_;  // Those before the row's, innermost first.
  PaddedAxis row_{};
  int64_t rows_ = 0;
  int64_t first_kept_ = 0;  // In bytes.
};

Step bind_pad(const Binding& binding) {
  const Shape amounts = ValueType{.dims = pad_amounts(binding)}.shape();
  if (std::all_of(amounts.begin(), amounts.end(), [](int64_t n) { return n == 0; })) return {};
  return {PadRows(binding, amounts)};
}

}  // namespace

std::optional<Dims> pad_amounts(const Site& site) {
  constexpr int64_t kMostPadding = int64_t{1} << 48;
  const int64_t rank = std::ssize(site.dims(0));
  const std::optional<Dims> given = list_entries(site, 1);
  const auto axes = site.has(3) ? list_numbers(site, 3) : first_axes(rank);
  if (!given || !axes) return std::nullopt;
  const auto is_huge = [](const Dim& amount) {
    return amount.is_number() && (amount.value() > kMostPadding || amount.value() < -kMostPadding);
  };
  if (given->size() != 2 * axes->size() || std::any_of(given->begin(), given->end(), is_huge)) {
    bad_input("pads {} do not fit {} axes", dims_text(*given), axes->size());
  }
  Dims amounts(2 * rank, 0);
  size_t i = 0;
  for (const int64_t axis : resolve_axes(*axes, rank)) {
    amounts[axis] = (*given)[i];
    amounts[rank + axis] = (*given)[axes->size() + i++];
  }
  return amounts;
}

std::span<const Operator> pad_operators() {
  static constexpr std::array kOperators{Operator{"Pad", infer_pad, bind_pad}};
  return kOperators;
}

}  // namespace bitfold
