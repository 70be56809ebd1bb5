#include "data/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace bitfold {
namespace {

/// Leaves an int32 room for 8-bit pixels, a sign, and filters that overshoot.
constexpr int kFractionBits = 22;
constexpr int32_t kUnitWeight = 1 << kFractionBits;

uint8_t round_pixel(int32_t sum) {
  return std::clamp((sum + kUnitWeight / 2) >> kFractionBits, 0, 255);
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double filter_radius(ResizeFilter filter) {
  if (filter == ResizeFilter::kBilinear) return 1;
  return filter == ResizeFilter::kBicubic ? 2 : 3;
}

double filter_weight(ResizeFilter filter, double offset) {
  const double x = std::abs(offset);
  if (x >= filter_radius(filter)) return 0;
  if (filter == ResizeFilter::kBilinear) return 1 - x;
  if (filter == ResizeFilter::kLanczos) return sinc(x) * sinc(x / 3);
  // Keys' cubic, with a = -1/2.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

/// The weights that make one pixel along an axis, from consecutive pixels of the source.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

/// Taps for pixels `begin` to `begin + count` of an axis that goes from `from` to `to` pixels.
std::vector<Taps> make_taps(int64_t from, int64_t to, ResizeFilter filter, int64_t begin,
                            int64_t count) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  std::vector<Taps> all;
  if (filter == ResizeFilter::kNearest || from == to) {
    // Summed rather than multiplied, so that ties fall as Pillow's do.
    double centre = scale / 2;
    for (int64_t index = 0; index < begin + count; ++index, centre += scale) {
      if (index < begin) continue;
      all.push_back({std::min(static_cast<int64_t>(centre), from - 1), {kUnitWeight}});
    }
    return all;
  }
  const double stretch = std::max(scale, 1.0);
  const double radius = filter_radius(filter) * stretch;
  std::vector<double> weights;
  for (int64_t index = begin; index < begin + count; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * scale;
    const int64_t first = std::max<int64_t>(std::llround(centre - radius), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + radius), from);
    weights.clear();
    for (int64_t x = first; x < end; ++x) {
      weights.push_back(filter_weight(filter, (static_cast<double>(x) - centre + 0.5) / stretch));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    Taps& taps = all.emplace_back(Taps{first, std::vector<int32_t>(weights.size())});
    for (size_t i = 0; i < weights.size(); ++i) {
      taps.weights[i] = static_cast<int32_t>(std::lround(weights[i] / total * kUnitWeight));
    }
  }
  return all;
}

template <int kChannels>
void resize_row(const uint8_t* source, const std::vector<Taps>& columns, uint8_t* target) {
  for (const Taps& taps : columns) {
    const uint8_t* pixel = source + taps.first * kChannels;
    std::array<int32_t, kChannels> sums{};
    for (const int32_t weight : taps.weights) {
#pragma GCC unroll 3
      for (int32_t& sum : sums) sum += *pixel++ * weight;
    }
#pragma GCC unroll 3
    for (const int32_t sum : sums) *target++ = round_pixel(sum);
  }
}

/// Rows [top, bottom) of the image, each resized.
Image resize_across(const Image& image, const std::vector<Taps>& columns, int64_t top,
                    int64_t bottom) {
  Image result({bottom - top, std::ssize(columns)}, image.channels);
  const auto resize_one = image.channels == 1 ? resize_row<1> : resize_row<3>;
  for (int64_t y = top; y < bottom; ++y) resize_one(image.at(y), columns, result.at(y - top));
  return result;
}

/// The image holds the rows of the source from `top` on.
Image resize_down(const Image& image, const std::vector<Taps>& rows, int64_t top) {
  Image result({std::ssize(rows), image.size.width}, image.channels);
  std::vector<int32_t> sums(image.size.width * image.channels);
  for (int64_t y = 0; y < result.size.height; ++y) {
    std::fill(sums.begin(), sums.end(), 0);
    const uint8_t* source = image.at(rows[y].first - top);
    for (const int32_t weight : rows[y].weights) {
      for (int32_t& sum : sums) sum += *source++ * weight;
    }
    std::transform(sums.begin(), sums.end(), result.at(y), round_pixel);
  }
  return result;
}

}  // namespace

Image resize(const Image& image, ImageSize size, ResizeFilter filter, const ImageWindow& window) {
  check_image_size(size);
  const std::vector<Taps> columns =
      make_taps(image.size.width, size.width, filter, window.left, window.size.width);
  const std::vector<Taps> rows =
      make_taps(image.size.height, size.height, filter, window.top, window.size.height);

  // The order of the passes shows in the rounding. This is how Pillow 13 chooses it.
  const int64_t rows_lost = image.size.height - size.height;
  if (rows_lost > 0 && rows_lost > 2 * (image.size.width - size.width)) {
    return resize_across(resize_down(image, rows, 0), columns, 0, window.size.height);
  }
  const int64_t top = rows.front().first;
  const int64_t bottom = rows.back().first + std::ssize(rows.back().weights);
  return resize_down(resize_across(image, columns, top, bottom), rows, top);
}

}  // namespace bitfold
