#include "ops/linear/flat_depthwise_plan.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

constexpr int64_t kFlatGroup = 4;
/// Few enough that their cache lines are still there for the next column.
constexpr int64_t kFlatRows = 28;

}  // namespace

FlatDepthwisePlan::FlatDepthwisePlan(const LayerShape& shape, const KernelSet& kernels,
                                     int32_t input_zero, int threads)
    : window_(shape.window),
      kernel_(kernels.flat_depthwise),
      input_zero_(input_zero),
      threads_(threads),
      groups_(ceil_div(window_.x.kernel, kFlatGroup)),
      parts_({window_.y, {}, window_.x.output * window_.channels}, shape.images,
             kFlatRows / window_.y.stride, kFlatLanes, threads),
      plane_bytes_(element_count(
          Shape{input_span(window_.y, parts_.rows()), groups_, kFlatGroup * kFlatLanes})),
      cycles_(
          static_cast<double>(shape.pixels() * shape.outputs * (window_.y.kernel * groups_ + 4)) /
          32) {
  const int64_t row = window_.x.output * window_.channels;
  if (row > INT32_MAX / kTileRows) bad_input("one row of its output is too large");
  for (int64_t first = 0; first < row; first += kFlatLanes)
    add_column(first, std::min(first + kFlatLanes, row));
}

bool FlatDepthwisePlan::suits(const LayerShape& shape, const KernelSet& kernels) {
  return kernels.flat_depthwise != nullptr && shape.window.x.kernel >= 3 &&
         shape.window.y.kernel > 1;
}

void FlatDepthwisePlan::add_column(int64_t first, int64_t end) {
  const int64_t channels = window_.channels;
  const WindowAxis& x = window_.x;
  // Without a stride, neighbouring outputs read neighbouring inputs, so one piece serves all.
  const int64_t count = x.stride == 1 ? 1 : (end - 1) / channels - first / channels + 1;
  const size_t start = pieces_.size();
  columns_.push_back({first % channels, std::ssize(pieces_), count});
  pieces_.resize(start + groups_ * kFlatGroup * count);
  for (int64_t tap = 0; tap < x.kernel; ++tap) {
    for (int64_t pixel = first / channels; pixel * channels < end; ++pixel) {
      const int64_t source = tap_position(x, pixel, tap);
      if (source < 0 || source >= x.input) continue;
      const int64_t low = std::max(pixel * channels, first) - first;
      const int64_t high = std::min((pixel + 1) * channels, end) - first;
      RowPiece& piece = pieces_[start + tap * count + (pixel - first / channels) % count];
      piece.offset = (source - pixel) * channels + first;
      piece.lanes |= ~uint64_t{0} >> (kFlatLanes - (high - low)) << low;
    }
  }
}

Tensor FlatDepthwisePlan::pack(const LayerShape& shape, const Tensor& weights) {
  const int64_t width = shape.window.x.kernel;
  const int64_t groups = ceil_div(width, kFlatGroup);
  const int64_t columns = padded_columns(shape);
  Tensor packed =
      Tensor::zeros(DType::kInt8, {shape.window.y.kernel * groups, columns, kFlatGroup});
  const std::span<int8_t> to = packed.mutable_values<int8_t>();
  const std::span<const int8_t> from = weights.values<int8_t>();
  for (int64_t tap = 0; tap < shape.taps(); ++tap) {
    const int64_t step = tap / width * groups + tap % width / kFlatGroup;
    for (int64_t column = 0; column < columns; ++column) {
      to[(step * columns + column) * kFlatGroup + tap % width % kFlatGroup] =
          from[column % shape.outputs * shape.taps() + tap];
    }
  }
  return packed;
}

void FlatDepthwisePlan::run(const void* input, const Tensor& packed, const Epilogue& epilogue,
                            std::byte* scratch, ThreadPool& pool) const {
  pool.for_each(parts_.count(), [&](int64_t index, int thread) {
    const WindowPart part = parts_[index];
    const int32_t zero =
        epilogue.ranges != nullptr ? epilogue.ranges[part.image].zero_point : input_zero_;
    kernel_({.window = &window_,
             .part = part,
             .input = input,
             .input_zero = static_cast<uint8_t>(zero),
             .weights = reinterpret_cast<const int32_t*>(packed.data()),
             .step_weights = packed.shape()[1],
             .groups = groups_,
             .columns = columns_.data(),
             .pieces = pieces_.data(),
             .plane = scratch + thread * plane_bytes_,
             .epilogue = &epilogue});
  });
}

}  // namespace bitfold
