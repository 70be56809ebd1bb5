// Windows that slide over each channel by itself: depthwise convolutions and pools.
#pragma once

#include "train/kernels/loops/words.h"
#include "train/kernels/training_kernels.h"

namespace bitfold::BITFOLD_SET {

/// The taps of one window along one axis that lie on the input.
struct TapSpan {
  int64_t origin, first, end;
  /// Those on the input or its padding.
  int64_t padded;
};

inline TapSpan taps_at(const WindowAxis& axis, int64_t output) {
  const int64_t origin = output * axis.stride - axis.pad_before;
  const auto before = [&](int64_t limit) {
    int64_t taps = axis.kernel;
    while (taps > 0 && origin + (taps - 1) * axis.dilation >= limit) --taps;
    return taps;
  };
  return {origin, before(0), before(axis.input), before(axis.input + axis.pad_after)};
}

/// A vector of channels of one output pixel.
struct WindowPlace {
  const Window& window;
  TapSpan y, x;
  int64_t channel, lanes, output;

  F32 get(const float* from, int64_t at) const { return load_floats(from + at, lanes); }
  void add(float* to, int64_t at, F32 value) const {
    store_floats(to + at, get(to, at) + value, lanes);
  }

  /// Calls `visit(offset in the input, offset in the weights)`.
  template <class Visit>
  BITFOLD_INLINE void for_taps(const Visit& visit) const {
    for (int64_t row = y.first; row < y.end; ++row) {
      const int64_t line = (y.origin + row * window.y.dilation) * window.x.input + x.origin;
      for (int64_t column = x.first; column < x.end; ++column) {
        visit((line + column * window.x.dilation) * window.channels + channel,
              (row * window.x.kernel + column) * window.channels + channel);
      }
    }
  }
};

template <class Visit>
BITFOLD_INLINE void for_places(const Window& given, const Visit& visit) {
  const Window window = given;
  for (int64_t row = 0; row < window.y.output; ++row) {
    const TapSpan y = taps_at(window.y, row);
    for (int64_t column = 0; column < window.x.output; ++column) {
      const TapSpan x = taps_at(window.x, column);
      const int64_t pixel = (row * window.x.output + column) * window.channels;
      for (int64_t channel = 0; channel < window.channels; channel += kLanes) {
        const int64_t lanes = min<int64_t>(window.channels - channel, kLanes);
        visit(WindowPlace{window, y, x, channel, lanes, pixel + channel});
      }
    }
  }
}

inline void depthwise(const WindowCall& call) {
  for_places(*call.window, [call](const WindowPlace& at) BITFOLD_LAMBDA {
    F32 sum = call.bias != nullptr ? at.get(call.bias, at.channel) : F32{};
    at.for_taps([&](int64_t input, int64_t weight) BITFOLD_LAMBDA {
      sum = dot(sum, at.get(call.input, input), at.get(call.weights, weight));
    });
    store_floats(call.result + at.output, sum, at.lanes);
  });
}

inline void patches_gradient(const WindowCall& call) {
  const int64_t taps = call.window->y.kernel * call.window->x.kernel;
  for_places(*call.window, [call, taps](const WindowPlace& at) BITFOLD_LAMBDA {
    const float* patch = call.output_gradient + (at.output - at.channel) * taps;
    at.for_taps([&](int64_t input, int64_t weight)
                    BITFOLD_LAMBDA { at.add(call.result, input, at.get(patch, weight)); });
  });
}

inline void depthwise_input_gradient(const WindowCall& call) {
  for_places(*call.window, [call](const WindowPlace& at) BITFOLD_LAMBDA {
    const F32 gradient = at.get(call.output_gradient, at.output);
    at.for_taps([&](int64_t input, int64_t weight) BITFOLD_LAMBDA {
      at.add(call.result, input, gradient * at.get(call.weights, weight));
    });
  });
}

inline void depthwise_weight_gradient(const WindowCall& call) {
  for_places(*call.window, [call](const WindowPlace& at) BITFOLD_LAMBDA {
    const F32 gradient = at.get(call.output_gradient, at.output);
    at.for_taps([&](int64_t input, int64_t weight) BITFOLD_LAMBDA {
      at.add(call.result, weight, gradient * at.get(call.input, input));
    });
  });
}

/// The first of equal maxima gets it all.
inline void max_pool_gradient(const WindowCall& call) {
  for_places(*call.window, [call](const WindowPlace& at) BITFOLD_LAMBDA {
    const F32 largest = at.get(call.output, at.output);
    F32 unclaimed = at.get(call.output_gradient, at.output);
    at.for_taps([&](int64_t input, int64_t) BITFOLD_LAMBDA {
      const F32 claimed = at.get(call.input, input) == largest ? unclaimed : F32{};
      at.add(call.result, input, claimed);
      unclaimed -= claimed;
    });
  });
}

inline void average_pool_gradient(const WindowCall& call) {
  for_places(*call.window, [call](const WindowPlace& at) BITFOLD_LAMBDA {
    const int64_t taps = call.count_padding ? at.y.padded * at.x.padded
                                            : (at.y.end - at.y.first) * (at.x.end - at.x.first);
    const F32 share = at.get(call.output_gradient, at.output) / static_cast<float>(taps);
    at.for_taps([&](int64_t input, int64_t) BITFOLD_LAMBDA { at.add(call.result, input, share); });
  });
}

}  // namespace bitfold::BITFOLD_SET
