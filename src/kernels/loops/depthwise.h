// Depthwise convolution, one vector of channels at a time. Those channels of the input are first
// copied to a small padded plane, where every tap is an aligned load at a fixed offset. In int8,
// several taps are interleaved so that the dot-product instruction sums them.
#pragma once

#include "kernels/loops/arithmetic.h"
#include "kernels/loops/epilogue.h"
#include "kernels/window.h"

namespace bitfold::BITFOLD_SET {

template <class A>
inline constexpr int kDepthwiseBlock = kVectorBytes / sizeof(typename A::Element);

template <class A>
inline constexpr int kDepthwiseVectors = kDepthwiseBlock<A> / kLanes;

template <class A>
BITFOLD_INLINE void fill_plane(const DepthwiseCall& call, int64_t channel, int64_t channels) {
  using Element = typename A::Element;
  const Window window = *call.window;
  const int64_t width = call.plane_width;
  const Bytes padding = call.input_zero + Bytes{};
  const int64_t first = call.part.first_row * window.y.stride - window.y.pad_before;
  const int64_t last = (call.part.end_row - 1) * window.y.stride - window.y.pad_before +
                       (window.y.kernel - 1) * window.y.dilation;
  const int64_t left = min(window.x.pad_before, width);
  const int64_t right = min(left + window.x.input, width);
  const Element* image = static_cast<const Element*>(call.input) + channel +
                         call.part.image * window.y.input * window.x.input * window.channels;
  auto* plane = static_cast<Bytes*>(call.plane);
  for (int64_t y = first; y <= last; ++y, plane += width) {
    int64_t x = 0;
    if (y >= 0 && y < window.y.input) {
      for (; x < left; ++x) plane[x] = padding;
      const Element* row = image + y * window.x.input * window.channels;
      for (; x < right; ++x) {
        const auto pixel = load_elements(row + (x - left) * window.channels, channels);
        if constexpr (std::is_same_v<Element, float>) {
          plane[x] = bits_as<Bytes>(pixel);
        } else {
          plane[x] = before_interleave(pixel);
        }
      }
    }
    for (; x < width; ++x) plane[x] = padding;
  }
}

/// Computes kPixels neighbouring outputs, whose windows are `stride` apart from `corner` on.
template <class A, int kPixels>
BITFOLD_INLINE void depthwise_pixels(const DepthwiseCall& call, const Bytes* corner, int64_t stride,
                                     const typename A::Weight* weights, const Destination& to,
                                     bool in_registers) {
  using Sum = typename A::Sum;
  constexpr int kVectors = kDepthwiseVectors<A>;
  Sum sums[kPixels][kVectors];
  start_sums(sums, *call.epilogue, to.first_column);
  const int32_t* taps = call.taps;
  const int32_t* end = taps + call.steps * A::kDepth;
  do {
    Sum factors[kVectors];
    BITFOLD_UNROLL
    for (Sum& factor : factors) {
      factor = A::weights(weights);
      weights += kLanes * A::kDepth;
    }
    BITFOLD_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      Bytes pixels[A::kDepth];
      BITFOLD_UNROLL
      for (int t = 0; t < A::kDepth; ++t) pixels[t] = corner[p * stride + taps[t]];
      Sum inputs[kVectors];
      if constexpr (std::is_same_v<Sum, F32>) {
        inputs[0] = bits_as<F32>(pixels[0]);
      } else {
        interleave(pixels, inputs);
      }
      BITFOLD_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[p][v] = dot(sums[p][v], inputs[v], factors[v]);
    }
    taps += A::kDepth;
  } while (taps != end);
  finish(sums, *call.epilogue, to, in_registers);
}

/// Computes `count` outputs of a row, kPixels at a time and then fewer.
template <class A, int kPixels>
BITFOLD_INLINE void depthwise_row(const DepthwiseCall& call, const Bytes* corner, int64_t count,
                                  const typename A::Weight* weights, Destination to,
                                  bool in_registers) {
  const int64_t stride = call.window->x.stride;
  const int64_t channels = call.window->channels;
  int64_t x = 0;
  for (; x + kPixels <= count; x += kPixels, to.first_output += kPixels * channels) {
    depthwise_pixels<A, kPixels>(call, corner + x * stride, stride, weights, to, in_registers);
  }
  if constexpr (kPixels > 1) {
    if (x < count) {
      depthwise_row<A, kPixels - 1>(call, corner + x * stride, count - x, weights, to,
                                    in_registers);
    }
  }
}

template <class A>
void depthwise(const DepthwiseCall& call) {
  constexpr int kBlock = kDepthwiseBlock<A>;
  // As many as leave registers for a step's weights and inputs.
  constexpr int kPixels = kDepthwiseVectors<A> == 1 ? kTileRows : kTileVectors - 1;
  const Window& window = *call.window;
  const WindowPart& part = call.part;
  int32_t pixel_offsets[kPixels];
  for (int p = 0; p < kPixels; ++p) pixel_offsets[p] = static_cast<int32_t>(p * window.channels);

  for (int64_t channel = part.first_channel; channel < part.end_channel; channel += kBlock) {
    const int64_t channels = min<int64_t>(part.end_channel - channel, kBlock);
    const bool in_registers =
        fits_registers<typename A::Sum>(*call.epilogue, kDepthwiseVectors<A>, channels);
    const auto* weights =
        static_cast<const typename A::Weight*>(call.weights) + channel * call.steps * A::kDepth;
    fill_plane<A>(call, channel, channels);
    for (int64_t y = part.first_row; y < part.end_row; ++y) {
      const Bytes* corner = static_cast<const Bytes*>(call.plane) +
                            (y - part.first_row) * window.y.stride * call.plane_width;
      const int64_t pixel = (part.image * window.y.output + y) * window.x.output;
      const Destination to{channel, channels, pixel * window.channels + channel, pixel_offsets};
      depthwise_row<A, kPixels>(call, corner, window.x.output, weights, to, in_registers);
    }
  }
}

template <class A>
inline constexpr DepthwiseKernel kDepthwise{depthwise<A>, kDepthwiseBlock<A>, A::kDepth};

}  // namespace bitfold::BITFOLD_SET
