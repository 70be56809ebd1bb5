#include "ops/window.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace bitfold {

/// Keeps every product of two of a window's numbers far from overflow.
constexpr int64_t kMaxWindowNumber = int64_t{1} << 24;

std::vector<int64_t> window_numbers(const Node& node, std::string_view name, size_t count,
                                    int64_t least) {
  auto numbers = node.get<std::vector<int64_t>>(name, std::vector<int64_t>(count, least));
  const auto fits = [&](int64_t number) { return number >= least && number <= kMaxWindowNumber; };
  if (numbers.size() != count || !std::all_of(numbers.begin(), numbers.end(), fits)) {
    bad_input("'{}' is {}, but must be {} numbers from {} to {}", name, shape_text(numbers), count,
              least, kMaxWindowNumber);
  }
  return numbers;
}

WindowAxis declared_axis(const Node& node, std::span<const int64_t> kernel, size_t axis) {
  if (kernel[axis] < 1 || kernel[axis] > kMaxWindowNumber) {
    bad_input("a window cannot have the size {}", shape_text(kernel));
  }
  const std::vector<int64_t> pads = window_numbers(node, "pads", 2 * kernel.size(), 0);
  return {.kernel = kernel[axis],
          .stride = window_numbers(node, "strides", kernel.size(), 1)[axis],
          .dilation = window_numbers(node, "dilations", kernel.size(), 1)[axis],
          .pad_before = pads[axis],
          .pad_after = pads[axis + kernel.size()]};
}

namespace {

WindowAxis placed_axis(const Node& node, WindowAxis axis, int64_t input) {
  axis.input = input;
  const auto mode = node.get<std::string>("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    const int64_t total =
        std::max<int64_t>(input_span(axis, ceil_div(input, axis.stride)) - input, 0);
    axis.pad_before = (mode == "SAME_UPPER" ? total : total + 1) / 2;
    axis.pad_after = total - axis.pad_before;
  } else if (mode == "VALID") {
    axis.pad_before = axis.pad_after = 0;
  } else if (mode != "NOTSET" && !mode.empty()) {
    bad_input("auto_pad '{}' is unknown", mode);
  }
  const int64_t room = input + axis.pad_before + axis.pad_after - input_span(axis, 1);
  const bool round_upward = node.get<int64_t>("ceil_mode", 0) != 0;
  const int64_t reach = round_upward ? room + axis.stride - 1 : room;
  if (reach < 0 || input < 1) {
    bad_input("a window of {} does not fit an input of size {}", input_span(axis, 1), input);
  }
  axis.output = reach / axis.stride + 1;
  // A window that would start in the padding at the end is left out.
  if (round_upward && (axis.output - 1) * axis.stride >= input + axis.pad_before) --axis.output;
  return axis;
}

/// Names the size after its formula, so that the two branches of a strided block are seen to agree.
Dim symbolic_output(const Node& node, const WindowAxis& axis, const Dim& input) {
  constexpr size_t kLongestName = 400;
  // The output is (input + shift) / stride, so trying one stride's worth of inputs finds the shift.
  const int64_t base = round_up(input_span(axis, 1), axis.stride);
  if (input.is_unknown() || axis.stride > 64 || input.text().size() > kLongestName) return {};
  int64_t shift = -base;
  for (int64_t i = 0; i < axis.stride; ++i) shift += placed_axis(node, axis, base + i).output;
  if (axis.stride == 1 && shift == 0) return input;
  return Dim::symbol(fmt::format("({}{:+})/{}", input.text(), shift, axis.stride));
}

}  // namespace

ImageDims ImageDims::of(const Dims& dims, bool channels_last) {
  if (dims.size() < 3 || dims.size() > 5) {
    bad_input("the input is {}, but must be a batch of 1-D to 3-D images", dims_text(dims));
  }
  if (channels_last) return {dims[0], dims.back(), {dims.begin() + 1, dims.end() - 1}};
  return {dims[0], dims[1], {dims.begin() + 2, dims.end()}};
}

Dims ImageDims::in_order(bool channels_last) const {
  Dims dims = spatial;
  dims.insert(channels_last ? dims.end() : dims.begin(), channels);
  dims.insert(dims.begin(), batch);
  return dims;
}

Shape ImageDims::spatial_shape() const {
  return ValueType{.dims = spatial}.shape();
}

Dims window_output(const Node& node, const Dims& spatial, std::span<const int64_t> kernel) {
  if (kernel.size() != spatial.size()) {
    bad_input("a {}-D window cannot slide over a {}-D image", kernel.size(), spatial.size());
  }
  Dims output;
  for (size_t i = 0; i < spatial.size(); ++i) {
    const WindowAxis axis = declared_axis(node, kernel, i);
    if (spatial[i].is_number()) {
      output.emplace_back(placed_axis(node, axis, spatial[i].value()).output);
    } else {
      output.push_back(symbolic_output(node, axis, spatial[i]));
    }
  }
  return output;
}

std::vector<WindowAxis> window_axes(const Node& node, const ImageDims& image,
                                    std::span<const int64_t> kernel) {
  std::vector<WindowAxis> axes(kernel.size());
  for (size_t i = 0; i < kernel.size(); ++i) {
    axes[i] = placed_axis(node, declared_axis(node, kernel, i), image.spatial[i].value());
  }
  return axes;
}

Window resolve_window(const Node& node, const ImageDims& image, std::span<const int64_t> kernel) {
  std::vector<WindowAxis> axes = window_axes(node, image, kernel);
  if (axes.size() > 2) bad_input("this takes 1-D and 2-D images only");
  axes.resize(2);
  return {axes[0], axes[1], image.channels.value()};
}

WindowParts::WindowParts(const Window& window, int64_t images, int64_t max_rows, int64_t block,
                         int threads)
    : images_(images), height_(window.y.output), channels_(window.channels) {
  // Rows are split first, as the layers around do: each core then finds its input in its own cache.
  constexpr int64_t kLeastRows = 6;
  const int64_t wanted = ceil_div(threads, images);
  int64_t bands = ceil_div(height_, std::max<int64_t>(max_rows, 1));
  const bool by_rows = height_ >= wanted * kLeastRows;
  if (by_rows) bands = round_up(bands, wanted);
  rows_ = ceil_div(height_, bands);
  bands_ = ceil_div(height_, rows_);
  depth_ = round_up(ceil_div(channels_, by_rows ? 1 : wanted), block);
  slabs_ = ceil_div(channels_, depth_);
}

WindowPart WindowParts::operator[](int64_t index) const {
  const int64_t channel = index % slabs_ * depth_;
  const int64_t row = index / slabs_ % bands_ * rows_;
  return {index / slabs_ / bands_, row, std::min(row + rows_, height_), channel,
          std::min(channel + depth_, channels_)};
}

}  // namespace bitfold
