#include "quantize/patches.h"

#include "ops/window.h"

namespace bitfold {
namespace {

/// One index from each of at most `most` equal stretches of [0, total).
std::vector<int64_t> stratified_choice(int64_t total, int64_t most, std::mt19937_64& random) {
  std::vector<int64_t> chosen(std::min(total, most));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    const int64_t begin = i * total / std::ssize(chosen);
    const int64_t end = (i + 1) * total / std::ssize(chosen);
    chosen[i] = begin + static_cast<int64_t>(random() % (end - begin));
  }
  return chosen;
}

/// The pixel under a tap of the window at `place`, or -1 for padding.
int64_t tap_pixel(std::span<const WindowAxis> axes, int64_t place, int64_t tap) {
  int64_t pixel = 0;
  int64_t unit = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t at = tap_position(*axis, place % axis->output, tap % axis->kernel);
    if (at < 0 || at >= axis->input) return -1;
    pixel += at * unit;
    unit *= axis->input;
    place /= axis->output;
    tap /= axis->kernel;
  }
  return pixel;
}

}  // namespace

Patches::Patches(const Layer& layer, const Observation& input, int64_t most,
                 std::mt19937_64& random)
    : values_(input.value.values<float>().data()), taps_(layer.taps) {
  if (input.value.size() == 0) return;
  if (layer.node->op == "Conv") {
    place_windows(layer, input, most, random);
  } else {
    place_rows(layer, input, most, random);
  }
}

void Patches::place_windows(const Layer& layer, const Observation& input, int64_t most,
                            std::mt19937_64& random) {
  const Shape& shape = input.value.shape();
  const ImageDims dims = ImageDims::of(Dims(shape.begin(), shape.end()), input.channels_last);
  const std::vector<WindowAxis> axes =
      window_axes(*layer.node, dims, std::span(layer.weights->shape()).subspan(2));
  const int64_t channels = dims.channels.value();
  const int64_t pixels = element_count(dims.spatial_shape());
  int64_t places = 1;
  for (const WindowAxis& axis : axes) places *= axis.output;
  const int64_t pixel_stride = input.channels_last ? channels : 1;
  channel_stride_ = input.channels_last ? 1 : pixels;

  for (const int64_t index : stratified_choice(shape[0] * places, most, random)) {
    const int64_t image = index / places * pixels * channels;
    const int64_t place = index % places;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t pixel = tap_pixel(axes, place, tap);
      offsets_.push_back(pixel >= 0 ? image + pixel * pixel_stride : kPadding);
    }
  }
}

void Patches::place_rows(const Layer& layer, const Observation& input, int64_t most,
                         std::mt19937_64& random) {
  // Where axis 1 has been moved to the end, the axis that is summed over comes just before it.
  if (input.channels_last && input.value.rank() > 2) channel_stride_ = input.value.shape().back();
  for (const int64_t row : stratified_choice(input.value.size() / layer.depth(), most, random)) {
    offsets_.push_back(row / channel_stride_ * channel_stride_ * layer.depth() +
                       row % channel_stride_);
  }
}

void Patches::gather(int64_t patch, int64_t first, std::span<float> elements) const {
  const int64_t count = std::ssize(elements);
  for (int64_t start = 0; start < std::min(taps_, count); ++start) {
    const int64_t offset = offsets_[patch * taps_ + (first + start) % taps_];
    int64_t at = offset + (first + start) / taps_ * channel_stride_;
    for (int64_t i = start; i < count; i += taps_, at += channel_stride_) {
      elements[i] = offset == kPadding ? 0 : values_[at];
    }
  }
}

}  // namespace bitfold
