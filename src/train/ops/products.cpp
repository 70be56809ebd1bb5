#include "train/ops/products.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/winograd_matrices.h"

namespace bitfold {
namespace {

/// The floats of a cache line. Taps lie this much further apart than they need to, so that they do
/// not all compete for one set of the cache.
constexpr int64_t kLine = 16;
/// The rows that one task packs for a product that sums over rows.
constexpr int64_t kPackedRows = 16;

/// One group of a convolution, as a product of [rows, depth] by [depth, columns]. If `transposed`,
/// its window runs backwards, from the pixels of the output to those of the input.
class ConvFactors {
 public:
  ConvFactors(const ConvShape& shape, bool transposed)
      : y_(shape.window.y),
        x_(shape.window.x),
        transposed_(transposed),
        source_stride_(transposed ? shape.outputs : shape.window.channels),
        target_stride_(transposed ? shape.window.channels : shape.outputs),
        channels_(source_stride_ / shape.groups) {
    if (transposed) {
      std::swap(y_.input, y_.output);
      std::swap(x_.input, x_.output);
    }
    const auto has_tiles = [](const WindowAxis& axis) {
      return axis.kernel == winograd::kFilterTaps && axis.stride == 1 && axis.dilation == 1 &&
             axis.output > 2;
    };
    const auto is_pointwise = [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
    };
    constexpr int64_t kFewestChannels = 8;
    winograd_ = has_tiles(y_) && has_tiles(x_) && channels_ >= kFewestChannels;
    gathers_ = !winograd_ && !(is_pointwise(y_) && is_pointwise(x_));
    const int64_t side = winograd_ ? winograd::kOutputs : 1;
    taps = winograd_ ? winograd::kTaps : 1;
    rows = shape.images * ceil_div(y_.output, side) * ceil_div(x_.output, side);
    depth = winograd_ ? channels_ : shape.taps() * channels_;
    columns = target_stride_ / shape.groups;
  }

  int64_t taps, rows, depth, columns;

  std::string method() const { return winograd_ ? "winograd" : "direct"; }
  /// The floats that source_block() needs for so many rows.
  int64_t patch_floats(int64_t count) const {
    return gathers_ ? round_up(count * depth, kLine) : 0;
  }

  /// Gives `block` these rows of the source, through `factor` and perhaps `patches`.
  void source_block(const float* images, int64_t group, float* patches, Factor& factor,
                    FactorBlock& block) const {
    images += group * channels_;
    block.factor = &factor;
    if (gathers_) {
      for (int64_t i = 0; i < block.rows; ++i)
        gather(images, block.first_row + i, patches + i * depth);
      factor = {Factor::Form::kMatrix, patches, depth, depth};
      block.first_row = 0;
      return;
    }
    const auto start = [&](const WindowAxis& axis) {
      return transposed_ ? axis.pad_before - (axis.kernel - 1) : -axis.pad_before;
    };
    factor =
        tiled(Factor::Form::kInputTiles, images, channels_, source_stride_, y_.input, x_.input);
    factor.top = start(y_);
    factor.left = start(x_);
  }

  Factor target(const float* images, int64_t group) const {
    return tiled(Factor::Form::kOutputTiles, images + group * columns, columns, target_stride_,
                 y_.output, x_.output);
  }

  Factor weights(const float* values, int64_t group) const {
    Factor factor{winograd_ ? Factor::Form::kFilters : Factor::Form::kMatrix,
                  values + group * columns, columns, target_stride_, channels_ * target_stride_};
    if (winograd_ && transposed_) {
      factor.data += (y_.kernel * x_.kernel - 1) * factor.tap_stride;
      factor.tap_stride = -factor.tap_stride;
    }
    return factor;
  }

 private:
  Factor tiled(Factor::Form form, const float* data, int64_t channels, int64_t stride,
               int64_t height, int64_t width) const {
    return {winograd_ ? form : Factor::Form::kMatrix,
            data,
            channels,
            stride,
            0,
            height,
            width,
            ceil_div(y_.output, winograd::kOutputs),
            ceil_div(x_.output, winograd::kOutputs)};
  }

  /// Negative if the tap meets no pixel.
  int64_t source_of(const WindowAxis& axis, int64_t target, int64_t tap) const {
    const int64_t offset = tap * axis.dilation - axis.pad_before;
    if (transposed_ && (target - offset) % axis.stride != 0) return -1;
    const int64_t at =
        transposed_ ? (target - offset) / axis.stride : target * axis.stride + offset;
    return at < axis.input ? at : -1;
  }

  void gather(const float* images, int64_t row, float* patch) const {
    const int64_t column = row % x_.output;
    const int64_t line = row / x_.output % y_.output;
    const float* image =
        images + row / x_.output / y_.output * y_.input * x_.input * source_stride_;
    const bool adjacent = !transposed_ && x_.dilation == 1 && channels_ == source_stride_ &&
                          source_of(x_, column, 0) >= 0 &&
                          source_of(x_, column, x_.kernel - 1) >= 0;
    const int64_t run = adjacent ? x_.kernel : 1;
    for (int64_t i = 0; i < y_.kernel; ++i) {
      const int64_t y = source_of(y_, line, i);
      for (int64_t j = 0; j < x_.kernel; j += run) {
        const int64_t x = source_of(x_, column, j);
        patch = y < 0 || x < 0 ? std::fill_n(patch, run * channels_, 0.0F)
                               : std::copy_n(image + (y * x_.input + x) * source_stride_,
                                             run * channels_, patch);
      }
    }
  }

  WindowAxis y_, x_;
  bool transposed_;
  int64_t source_stride_, target_stride_;
  int64_t channels_;
  bool winograd_ = false;
  bool gathers_ = false;
};

/// Packed panels, as [panel][tap][step][column].
struct Panels {
  Panels(const TrainingKernels& kernels, int64_t taps, int64_t rows, int64_t columns)
      : kernels(kernels),
        columns(columns),
        count(ceil_div(columns, kernels.panel_width)),
        tap_words(ceil_div(rows, kernels.values_per_word) * kernels.panel_width + kLine),
        panel_words(taps * tap_words) {}

  int64_t words() const { return count * panel_words; }
  int64_t width(int64_t panel) const {
    return std::min<int64_t>(kernels.panel_width, columns - panel * kernels.panel_width);
  }

  /// Packs `block` so that its first row becomes `row` of every panel.
  void pack(FactorBlock block, int64_t row, float* words) const {
    block.tap_words = tap_words;
    for (int64_t panel = 0; panel < count; ++panel) {
      block.first_column = panel * kernels.panel_width;
      block.words =
          words + panel * panel_words + row / kernels.values_per_word * kernels.panel_width;
      kernels.pack_panel(block);
    }
  }

  const TrainingKernels& kernels;
  int64_t columns, count, tap_words, panel_words;
};

/// Each task packs a block of rows, and takes it through the panels of the weights.
class ForwardProduct {
 public:
  ForwardProduct(const TrainingKernels& kernels, const ConvShape& shape, bool transposed,
                 int threads)
      : kernels_(kernels),
        factors_(shape, transposed),
        groups_(shape.groups),
        panels_(kernels, factors_.taps, factors_.depth, factors_.columns),
        steps_(ceil_div(factors_.depth, kernels.values_per_word)),
        row_words_(round_up(steps_, kLine)) {
    // The sums of a block stay in the L2 cache, and the weights are read once for each block.
    const int64_t most_rows = factors_.taps > 1 && panels_.words() < (1 << 18) ? 24 : 48;
    int64_t blocks = ceil_div(factors_.rows, most_rows);
    if (blocks >= threads) blocks = round_up(blocks, threads);
    block_rows_ = ceil_div(factors_.rows, blocks);
    blocks_ = ceil_div(factors_.rows, block_rows_);
    slabs_ = std::min(ceil_div(threads, blocks_ * groups_), panels_.count);
  }

  std::string method() const { return factors_.method(); }
  int64_t weight_words() const { return groups_ * panels_.words(); }
  int64_t thread_words() const {
    return factors_.taps * (left_words() + sum_words()) + factors_.patch_floats(block_rows_);
  }

  void pack_weights(const float* weights, float* words, ThreadPool& pool) const {
    const int64_t parts = ceil_div(factors_.depth, kPackedRows);
    pool.for_each(groups_ * parts, [&](int64_t index, int) {
      const Factor factor = factors_.weights(weights, index / parts);
      const int64_t row = index % parts * kPackedRows;
      panels_.pack({&factor, row, std::min(kPackedRows, factors_.depth - row)}, row,
                   words + index / parts * panels_.words());
    });
  }

  void run(const Call& call, const float* weights, const float* bias, bool relu,
           float* scratch) const {
    call.pool.for_each(groups_ * blocks_ * slabs_, [&](int64_t index, int thread) {
      const int64_t slab = index % slabs_;
      const int64_t group = index / slabs_ / blocks_;
      const int64_t first = index / slabs_ % blocks_ * block_rows_;
      const int64_t rows = std::min(block_rows_, factors_.rows - first);
      float* left = scratch + thread * thread_words();
      float* sums = left + factors_.taps * left_words();

      Factor source{};
      FactorBlock block{nullptr, first, rows, 0, left, row_words_, left_words()};
      factors_.source_block(call.input<float>(0), group, sums + factors_.taps * sum_words(), source,
                            block);
      kernels_.pack_rows(block);
      const Factor target = factors_.target(call.output<float>(), group);
      for (int64_t panel = slab * panels_.count / slabs_;
           panel < (slab + 1) * panels_.count / slabs_; ++panel) {
        const float* right = weights + group * panels_.words() + panel * panels_.panel_words;
        for (int64_t tap = 0; tap < factors_.taps; ++tap, right += panels_.tap_words) {
          kernels_.multiply({left + tap * left_words(), row_words_, 1, right, steps_, rows,
                             panels_.width(panel), sums + tap * sum_words(), false,
                             right + panels_.tap_words});
        }
        kernels_.collect({&target, first, rows, panel * kernels_.panel_width, sums, 0, sum_words()},
                         bias != nullptr ? bias + group * factors_.columns : nullptr, relu);
      }
    });
  }

 private:
  int64_t left_words() const { return block_rows_ * row_words_ + kLine; }
  int64_t sum_words() const { return round_up(block_rows_ * kernels_.panel_width, kLine) + kLine; }

  const TrainingKernels& kernels_;
  ConvFactors factors_;
  int64_t groups_;
  Panels panels_;
  int64_t steps_, row_words_;
  int64_t block_rows_ = 0, blocks_ = 0, slabs_ = 0;
};

Step forward_step(const Binding& binding, const TrainingKernels& kernels, const ConvShape& shape,
                  bool transposed, bool relu) {
  const ForwardProduct product(kernels, shape, transposed, binding.threads);
  std::shared_ptr<const Tensor> fixed;
  if (const Tensor* weights = binding.inputs[1].constant) {
    fixed = binding.cache.get<Tensor>(product.method(), [&] {
      Tensor words(DType::kFloat32, {product.weight_words()});
      ThreadPool pool(1);
      product.pack_weights(weights->values<float>().data(), words.mutable_values<float>().data(),
                           pool);
      return words;
    });
  }
  const int64_t own_words = fixed ? 0 : round_up(product.weight_words(), kLine);
  const auto run = [=, has_bias = binding.has(2)](const Call& call) {
    auto* scratch = reinterpret_cast<float*>(call.scratch);
    if (!fixed) product.pack_weights(call.input<float>(1), scratch, call.pool);
    product.run(call, fixed ? fixed->values<float>().data() : scratch,
                has_bias ? call.input<float>(2) : nullptr, relu, scratch + own_words);
  };
  return {.run = run,
          .kernel = fmt::format("{} {}", product.method(), kernels.precision),
          .scratch_bytes = 4 * (own_words + binding.threads * product.thread_words()),
          .macs = shape.macs()};
}

/// Sums over the rows, a chunk at a time, into square blocks of the weights' gradient.
class WeightProduct {
 public:
  WeightProduct(const TrainingKernels& kernels, const ConvShape& shape, int threads)
      : kernels_(kernels),
        factors_(shape, false),
        chunk_(chunk_rows(kernels, factors_)),
        inputs_(kernels, factors_.taps, chunk_, factors_.depth),
        outputs_(kernels, factors_.taps, chunk_, factors_.columns),
        sum_words_(kernels.panel_width * kernels.panel_width + kLine),
        blocks_(inputs_.count * outputs_.count),
        // The sums of a lone chunk are final, so a few blocks at a time will do.
        held_blocks_(chunk_ < factors_.rows
                         ? blocks_
                         : std::min(blocks_, threads * (factors_.taps > 1 ? 1L : 32L))) {}

  std::string method() const { return factors_.method(); }
  int64_t scratch_words(int threads) const {
    return inputs_.words() + outputs_.words() + held_blocks_ * factors_.taps * sum_words_ +
           threads * factors_.patch_floats(kPackedRows);
  }

  void run(const Call& call, int64_t group) const {
    auto* inputs = reinterpret_cast<float*>(call.scratch);
    float* outputs = inputs + inputs_.words();
    float* sums = outputs + outputs_.words();
    float* patches = sums + held_blocks_ * factors_.taps * sum_words_;
    const Factor gradient = factors_.target(call.input<float>(1), group);
    for (int64_t first = 0; first < factors_.rows; first += chunk_) {
      const int64_t rows = std::min(chunk_, factors_.rows - first);
      call.pool.for_each(ceil_div(rows, kPackedRows), [&](int64_t index, int thread) {
        const int64_t row = index * kPackedRows;
        FactorBlock block{&gradient, first + row, std::min(kPackedRows, rows - row)};
        outputs_.pack(block, row, outputs);
        Factor source{};
        factors_.source_block(call.input<float>(0), group,
                              patches + thread * factors_.patch_floats(kPackedRows), source, block);
        inputs_.pack(block, row, inputs);
      });
      for (int64_t block = 0; block < blocks_; block += held_blocks_) {
        const int64_t count = std::min(held_blocks_, blocks_ - block);
        call.pool.for_each(count * factors_.taps, [&](int64_t index, int) {
          const int64_t input = (block + index / factors_.taps) / outputs_.count;
          const int64_t output = (block + index / factors_.taps) % outputs_.count;
          const int64_t tap = index % factors_.taps;
          const float* right = outputs + output * outputs_.panel_words + tap * outputs_.tap_words;
          kernels_.multiply({inputs + input * inputs_.panel_words + tap * inputs_.tap_words, 1,
                             kernels_.panel_width, right, ceil_div(rows, kernels_.values_per_word),
                             inputs_.width(input), outputs_.width(output),
                             sums + index * sum_words_, first > 0, right + outputs_.tap_words});
        });
        if (first + rows == factors_.rows) collect(call, group, block, count, sums);
      }
    }
  }

 private:
  /// As many as stay in the L3 cache, but enough to outweigh reading and writing the sums.
  static int64_t chunk_rows(const TrainingKernels& kernels, const ConvFactors& factors) {
    constexpr int64_t kCachedWords = 1 << 20;
    const int64_t values = factors.taps * (factors.depth + factors.columns);
    const int64_t rows =
        std::clamp<int64_t>(kCachedWords * kernels.values_per_word / values, 512, 1024);
    return round_up(std::min(rows, factors.rows), kPackedRows);
  }

  void collect(const Call& call, int64_t group, int64_t first_block, int64_t count,
               float* sums) const {
    const Factor weights = factors_.weights(call.output<float>(), group);
    const int64_t width = kernels_.panel_width;
    call.pool.for_each(count, [&](int64_t index, int) {
      const int64_t input = (first_block + index) / outputs_.count;
      const int64_t output = (first_block + index) % outputs_.count;
      kernels_.collect({&weights, input * width, inputs_.width(input), output * width,
                        sums + index * factors_.taps * sum_words_, 0, sum_words_},
                       nullptr, false);
    });
  }

  const TrainingKernels& kernels_;
  ConvFactors factors_;
  int64_t chunk_;
  Panels inputs_, outputs_;
  int64_t sum_words_, blocks_, held_blocks_;
};

}  // namespace

Step convolution_step(const Binding& binding, const TrainingKernels& kernels,
                      const ConvShape& shape, bool relu) {
  return forward_step(binding, kernels, shape, false, relu);
}

Step input_gradient_step(const Binding& binding, const TrainingKernels& kernels,
                         const ConvShape& shape) {
  return forward_step(binding, kernels, shape, true, false);
}

Step weight_gradient_step(const Binding& binding, const TrainingKernels& kernels,
                          const ConvShape& shape) {
  const WeightProduct product(kernels, shape, binding.threads);
  const auto run = [=](const Call& call) {
    for (int64_t group = 0; group < shape.groups; ++group) product.run(call, group);
  };
  return {.run = run,
          .kernel = fmt::format("{} {}", product.method(), kernels.precision),
          .scratch_bytes = 4 * product.scratch_words(binding.threads),
          .macs = shape.macs()};
}

}  // namespace bitfold
