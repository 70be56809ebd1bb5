#include "ops/linear/depthwise_plan.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

/// How many output rows have a plane that stays in the L1 cache.
int64_t rows_per_plane(const WindowAxis& y, int64_t row_bytes) {
  constexpr int64_t kPlaneBytes = int64_t{24} << 10;
  // Neighbouring planes overlap, so very low ones would copy most rows several times.
  const int64_t least = ceil_div(2 * (input_span(y, 1) - 1), y.stride * y.stride);
  return std::max((kPlaneBytes / row_bytes - input_span(y, 1)) / y.stride + 1, least);
}

}  // namespace

DepthwisePlan::DepthwisePlan(const LayerShape& shape, const DepthwiseKernel& kernel,
                             int64_t element_bytes, int32_t input_zero, int threads)
    : window_(shape.window),
      kernel_(kernel),
      input_zero_(input_zero),
      threads_(threads),
      plane_width_(input_span(window_.x, window_.x.output)),
      parts_(window_, shape.images,
             rows_per_plane(window_.y, plane_width_ * kernel.block * element_bytes), kernel.block,
             threads),
      name_(element_bytes == 1 ? "depthwise int8" : "depthwise float"),
      cycles_(static_cast<double>(shape.pixels() * ceil_div(shape.outputs, kernel.block) *
                                  shape.taps()) *
              (element_bytes == 1 ? 3 : 1)) {
  const int64_t pixels = element_count(Shape{input_span(window_.y, parts_.rows()), plane_width_});
  if (pixels > INT32_MAX) bad_input("one row of its input is too large");
  plane_bytes_ = round_up(pixels * kernel.block * element_bytes, 64);
  for (int64_t y = 0; y < window_.y.kernel; ++y) {
    for (int64_t x = 0; x < window_.x.kernel; ++x) {
      taps_.push_back(
          static_cast<int32_t>(y * window_.y.dilation * plane_width_ + x * window_.x.dilation));
    }
  }
  taps_.resize(round_up(shape.taps(), kernel.group));  // The weights of these are zero.
}

void DepthwisePlan::run(const void* input, const Tensor& packed, const Epilogue& epilogue,
                        std::byte* scratch, ThreadPool& pool) const {
  pool.for_each(parts_.count(), [&](int64_t index, int thread) {
    const WindowPart part = parts_[index];
    const int32_t zero =
        epilogue.ranges != nullptr ? epilogue.ranges[part.image].zero_point : input_zero_;
    kernel_.run({.window = &window_,
                 .part = part,
                 .input = input,
                 .input_zero = static_cast<uint8_t>(zero),
                 .weights = packed.data(),
                 .steps = std::ssize(taps_) / kernel_.group,
                 .plane = scratch + thread * plane_bytes_,
                 .plane_width = plane_width_,
                 .taps = taps_.data(),
                 .epilogue = &epilogue});
  });
}

}  // namespace bitfold
