#include "ops/linear/gemm_plan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ops/window.h"

namespace bitfold {
namespace {

constexpr int64_t kCacheLine = 64;

bool is_padded(const WindowAxis& axis) {
  return axis.pad_before > 0 || axis.pad_after > 0;
}

int64_t padded_width(const Window& window) {
  return window.x.pad_before + window.x.input + window.x.pad_after;
}

/// Where each output reads just its own pixel, all pixels form one column that can be cut anywhere.
LayerShape flatten_pointwise(LayerShape shape) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && !is_padded(axis);
  };
  if (!is_plain(shape.window.y) || !is_plain(shape.window.x)) return shape;
  LayerShape flat = LayerShape::of_product(shape.pixels(), shape.window.channels, shape.outputs);
  flat.groups = shape.groups;
  return flat;
}

/// How many bands to cut the output into.
int64_t count_bands(const LayerShape& shape, const PanelLayout& layout, bool packed, int threads) {
  constexpr int64_t kBandBytes = int64_t{320} << 10;
  // Enough tiles to hide the fetching of each panel, or to pay for expanding it.
  const int64_t least_pixels = packed ? 512 : 96;
  const Window& window = shape.window;
  const int64_t pixel_input =
      window.channels * window.y.stride * window.x.stride * layout.kernel.input_bytes;
  const int64_t pixel_bytes = pixel_input + shape.outputs * layout.kernel.weight_bytes;
  const int64_t bands = ceil_div(shape.pixels(), std::max(kBandBytes / pixel_bytes, least_pixels));
  // Threads that share a band each read all of its input; with a band each, all of the weights.
  // Input costs more, since half of it lies in the cache of the core that made it.
  const bool share_bands =
      layout.panels() >= threads && layout.bytes() > 4 * shape.pixels() * pixel_input;
  return share_bands ? bands : round_up(bands, threads);
}

std::vector<Band> cut_bands(const LayerShape& shape, int64_t count, int tile_rows) {
  std::vector<Band> bands;
  const int64_t height = shape.window.y.output;
  if (count <= shape.images) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = shape.images * i / count;
      bands.push_back({first, shape.images * (i + 1) / count - first, 0, height});
    }
    return bands;
  }
  const int64_t unit = shape.window.x.output == 1 ? tile_rows : 1;
  const int64_t units = ceil_div(height, unit);
  const int64_t cuts = std::min(ceil_div(count, shape.images), units);
  for (int64_t image = 0; image < shape.images; ++image) {
    for (int64_t i = 0; i < cuts; ++i) {
      const int64_t first = units * i / cuts * unit;
      bands.push_back({image, 1, first, std::min(units * (i + 1) / cuts * unit, height) - first});
    }
  }
  return bands;
}

}  // namespace

GemmPlan::GemmPlan(const LayerShape& shape, const PanelLayout& layout, const KernelSet& kernels,
                   std::optional<int32_t> input_zero, int packed_bits, int threads)
    : shape_(flatten_pointwise(shape)),
      layout_(layout),
      kernels_(&kernels),
      input_zero_(input_zero),
      packed_bits_(packed_bits),
      threads_(threads),
      element_bytes_(layout.kernel.weight_bytes),
      // A run that is padded to whole steps reads past its end, so it too needs the scratch.
      staged_(is_padded(shape.window.y) || is_padded(shape.window.x) ||
              layout.kernel.input_bytes != element_bytes_ ||
              layout.run_length != layout.run_taps * shape.group_inputs()) {
  // Below this much work, a task costs more to hand out than another thread gains.
  constexpr int64_t kTaskWork = int64_t{256} << 10;
  const int64_t work = shape.pixels() * layout.bytes();
  const auto useful_threads = static_cast<int>(std::clamp<int64_t>(work / kTaskWork, 1, threads));
  plan_bands(cut_bands(shape_, count_bands(shape_, layout, packed_bits > 0, useful_threads),
                       layout.tile_rows()));
  const int64_t panel_work = work / std::ssize(bands_) / layout.panels();
  task_panels_ = ceil_div(kTaskWork, std::max<int64_t>(panel_work, 1));
  band_tasks_ = ceil_div(layout.panels(), task_panels_);
}

void GemmPlan::plan_bands(const std::vector<Band>& bands) {
  const Window& window = shape_.window;
  // Bands of one size that overhang the image alike have the same tiles.
  std::map<std::array<int64_t, 4>, size_t> known;
  for (const Band& band : bands) {
    const int64_t top = band.first_row * window.y.stride - window.y.pad_before;
    const int64_t height = input_span(window.y, band.rows);
    const std::array key{band.images, band.rows, std::min<int64_t>(top, 0),
                         std::max(top + height, window.y.input)};
    const auto [entry, is_new] = known.emplace(key, tilings_.size());
    bands_.push_back({band, entry->second});
    if (!is_new) continue;
    const int64_t row = element_count(Shape{padded_width(window), window.channels});
    const InputPitch pitch{element_count(Shape{staged_ ? height : window.y.input, row}), row};
    tilings_.push_back(
        tile_band(shape_, layout_, band, pitch, input_zero_ == 0 && !layout_.paired));
    if (layout_.paired) {
      term_bytes_ =
          std::max(term_bytes_, round_up(std::ssize(tilings_.back().tiles) * kPairedRows * 4, 64));
    }
    if (staged_) {
      const int64_t bytes =
          (band.images * pitch.image + layout_.kernel.group) * layout_.kernel.input_bytes;
      staged_bytes_ = std::max(staged_bytes_, round_up(bytes, 64));
    }
  }
}

int64_t GemmPlan::thread_bytes() const {
  return int64_t{sizeof(Held)} + staged_bytes_ + term_bytes_ +
         (packed_bits_ > 0 ? Panels::expanded_bytes(layout_) : 0);
}

std::string GemmPlan::name() const {
  return fmt::format("gemm {} {}x{}{}", element_bytes_ == 1 ? "int8" : "float",
                     std::min<int64_t>(layout_.tile_rows(), shape_.pixels()), layout_.width,
                     packed_bits_ > 0 ? fmt::format(", {}-bit", packed_bits_)
                     : layout_.paired ? ", paired"
                                      : "");
}

double GemmPlan::cycles() const {
  // Two dot products a cycle, and an epilogue that costs about four of them.
  const int64_t vectors = shape_.pixels() * (layout_.padded_columns() / layout_.kernel.lanes);
  const int64_t steps = layout_.depth / layout_.kernel.group;
  return static_cast<double>(vectors) * static_cast<double>(steps + 4) / 2;
}

void GemmPlan::stage(const Band& band, const std::byte* input, const DynamicRange* ranges,
                     std::byte* staged) const {
  const Window& window = shape_.window;
  const int64_t size = layout_.kernel.input_bytes;
  const bool widen = size != element_bytes_;
  int32_t zero = input_zero_.value_or(0);
  const auto pad = [&](int64_t pixels) {
    const int64_t count = pixels * window.channels;
    if (widen) {
      std::fill_n(reinterpret_cast<int16_t*>(staged), count, static_cast<int16_t>(zero));
    } else {
      std::memset(staged, zero, count * size);
    }
    staged += count * size;
  };
  const auto copy = [&](int64_t first_row, int64_t rows) {
    const int64_t row = window.x.input * window.channels;
    const std::byte* from = input + first_row * row * element_bytes_;
    if (widen) {
      kernels_->widen(reinterpret_cast<const uint8_t*>(from), reinterpret_cast<int16_t*>(staged),
                      rows * row);
    } else {
      std::memcpy(staged, from, rows * row * size);
    }
    staged += rows * row * size;
  };
  const int64_t top = band.first_row * window.y.stride - window.y.pad_before;
  const int64_t bottom = top + input_span(window.y, band.rows);
  const int64_t begin = std::clamp<int64_t>(0, top, bottom);
  const int64_t end = std::clamp(window.y.input, begin, bottom);
  const int64_t rows_at_once = is_padded(window.x) ? 1 : end - begin;
  for (int64_t image = band.first_image; image < band.first_image + band.images; ++image) {
    if (ranges != nullptr) zero = ranges[image].zero_point;
    pad((begin - top) * padded_width(window));
    for (int64_t y = begin; y < end; y += rows_at_once) {
      pad(window.x.pad_before);
      copy(image * window.y.input + y, rows_at_once);
      pad(window.x.pad_after);
    }
    pad((bottom - end) * padded_width(window));
  }
}

void GemmPlan::run_task(int64_t task, const std::byte* input, const Panels& panels,
                        const Epilogue& epilogue, std::byte* scratch) const {
  const Window& window = shape_.window;
  const int64_t band_index = task / band_tasks_;
  const PlannedBand& band = bands_[band_index];
  const Tiling& tiling = tilings_[band.tiling];
  Held& held = *reinterpret_cast<Held*>(scratch);
  std::byte* staged = scratch + sizeof(Held);
  const bool keeps_band = staged_ || layout_.paired;
  bool is_new_band = keeps_band && std::exchange(held.band, band_index) != band_index;
  if (staged_) {
    if (is_new_band) stage(band, input, epilogue.ranges, staged);
    input = staged;
  } else {
    const int64_t row = band.first_image * window.y.input + band.first_row * window.y.stride;
    input += row * window.x.input * window.channels * element_bytes_;
  }
  const int64_t first_pixel =
      (band.first_image * window.y.output + band.first_row) * window.x.output;
  const int64_t first = task % band_tasks_ * task_panels_;
  PanelLayout::Panel next = layout_.panel(first);
  for (int64_t index = first; index < std::min(first + task_panels_, layout_.panels()); ++index) {
    const int64_t next_index = index + 1 < layout_.panels() ? index + 1 : 0;
    const PanelLayout::Panel panel = std::exchange(next, layout_.panel(next_index));
    const std::span<const std::byte> upcoming = panels.stored(next_index, next);
    std::byte* expanded = staged + staged_bytes_;
    const bool expands = packed_bits_ > 0 && std::exchange(held.panel, index) != index;
    if (expands && tiling.tiles.size() == 1) held.panel = -1;
    const ExpandCall expansion =
        expands ? panels.expansion(layout_, index, expanded) : ExpandCall{};

    const GemmCall call{
        .input = input + panel.group * shape_.group_inputs() * layout_.kernel.input_bytes,
        .panel = packed_bits_ > 0 ? expanded : panels.stored(index, panel).data(),
        .expansion = expands ? &expansion : nullptr,
        .columns = panel.columns,
        .tiles = tiling.tiles.data(),
        .tile_count = std::ssize(tiling.tiles),
        .runs = tiling.runs.data(),
        .epilogue = &epilogue,
        .first_column = panel.first_column,
        .first_output = first_pixel * shape_.outputs + panel.first_output,
        .prefetch = upcoming.data(),
        .prefetch_step =
            std::min<int64_t>(ceil_div(std::ssize(upcoming), tiling.steps), kCacheLine),
    };
    if (!layout_.paired) {
      layout_.kernel.run(call);
      continue;
    }
    auto* row_terms = reinterpret_cast<int32_t*>(staged + staged_bytes_);
    if (std::exchange(is_new_band, false)) kernels_->paired_gemm.sum_rows(call, row_terms);
    kernels_->paired_gemm.run(call, {row_terms, panels.column_terms()});
  }
}

void GemmPlan::run(const void* input, const Panels& panels, const Epilogue& epilogue,
                   std::byte* scratch, ThreadPool& pool) const {
  const int64_t stride = thread_bytes();
  for (int thread = 0; (staged_ || packed_bits_ > 0 || layout_.paired) && thread < threads_;
       ++thread) {
    new (scratch + thread * stride) Held;
  }
  pool.for_each(std::ssize(bands_) * band_tasks_, [&](int64_t task, int thread) {
    run_task(task, static_cast<const std::byte*>(input), panels, epilogue,
             scratch + thread * stride);
  });
}

}  // namespace bitfold
