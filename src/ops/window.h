// The attributes that convolutions and pools share: strides, dilations, pads, auto_pad, ceil_mode.
#pragma once

#include <span>

#include "graph/graph.h"
#include "kernels/window.h"

namespace bitfold {

/// An image's sizes by their meaning, wherever its channels lie.
struct ImageDims {
  Dim batch;
  Dim channels;
  Dims spatial;

  /// Rejects ranks other than those of 1-D to 3-D images.
  static ImageDims of(const Dims& dims, bool channels_last);
  Dims in_order(bool channels_last) const;
  Shape spatial_shape() const;
};

/// A list attribute of `count` numbers, which are `least` if it is absent. Rejects smaller ones.
std::vector<int64_t> window_numbers(const Node& node, std::string_view name, size_t count,
                                    int64_t least);

/// One axis, with all that the attributes say by themselves.
WindowAxis declared_axis(const Node& node, std::span<const int64_t> kernel, size_t axis);

/// The output's spatial sizes. Rejects malformed attributes, and a window larger than the input.
Dims window_output(const Node& node, const Dims& spatial, std::span<const int64_t> kernel);

/// The window along each axis of a concrete image.
std::vector<WindowAxis> window_axes(const Node& node, const ImageDims& image,
                                    std::span<const int64_t> kernel);

/// The same for the kernels. A 1-D image lies along y, and a 3-D one is rejected.
Window resolve_window(const Node& node, const ImageDims& image, std::span<const int64_t> kernel);

/// How many inputs, padding included, lie under `outputs` neighbouring windows.
constexpr int64_t input_span(const WindowAxis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

/// Where a tap of an output's window lies in the input, or in the padding around it.
constexpr int64_t tap_position(const WindowAxis& axis, int64_t output, int64_t tap) {
  return output * axis.stride + tap * axis.dilation - axis.pad_before;
}

/// Divides a window's output into parts for threads, by image, then by rows, then by channels.
class WindowParts {
 public:
  /// Parts are at most `max_rows` high, and a multiple of `block` channels deep.
  WindowParts(const Window& window, int64_t images, int64_t max_rows, int64_t block, int threads);

  int64_t count() const { return images_ * bands_ * slabs_; }
  int64_t rows() const { return rows_; }
  WindowPart operator[](int64_t index) const;

 private:
  int64_t images_;
  int64_t height_;
  int64_t channels_;
  int64_t rows_;
  int64_t depth_;
  int64_t bands_;
  int64_t slabs_;
};

}  // namespace bitfold
