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

int64_t tap_position(const WindowAxis& axis, int64_t output, int64_t tap) {
  return output * axis.stride + tap * axis.dilation - axis.pad_before;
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
  const Window window =
      resolve_window(*layer.node, dims, std::span(layer.weights->shape()).subspan(2));
  const int64_t pixels = window.y.input * window.x.input;
  const int64_t places = window.y.output * window.x.output;
  const int64_t pixel_stride = input.channels_last ? window.channels : 1;
  channel_stride_ = input.channels_last ? 1 : pixels;

  for (const int64_t index : stratified_choice(shape[0] * places, most, random)) {
    const int64_t image = index / places * pixels * window.channels;
    const int64_t place = index % places;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t y = tap_position(window.y, place / window.x.output, tap / window.x.kernel);
      const int64_t x = tap_position(window.x, place % window.x.output, tap % window.x.kernel);
      const bool inside = y >= 0 && y < window.y.input && x >= 0 && x < window.x.input;
      offsets_.push_back(inside ? image + (y * window.x.input + x) * pixel_stride : kPadding);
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
