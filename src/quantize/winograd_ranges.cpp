#include "quantize/winograd_ranges.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "base/arithmetic.h"
#include "data/batching.h"
#include "ops/inference.h"
#include "ops/window.h"
#include "quantize/calibrators.h"
#include "quantize/samples.h"

namespace bitfold {
namespace {

constexpr std::array kSides{2, 4};

/// The transformed values of some tiles, with all their channels.
class TapObserver {
 public:
  /// No tap can exceed the input's range by more than the sum of its coefficients.
  TapObserver(int side, Range input) : side_(side), points_(side + 2), values_(points_ * points_) {
    const auto gain = [&](int row) {
      float sum = 0;
      for (const float entry : input_transform(side).at[row]) sum += std::abs(entry);
      return sum;
    };
    for (int tap = 0; tap < points_ * points_; ++tap) {
      const float reach = gain(tap / points_) * gain(tap % points_) * input.magnitude();
      histograms_.emplace_back(Range{-reach, reach});
    }
  }

  /// With `any_size`, half the tiles are cut off as the edge of a smaller image would cut them. The
  /// step down to the padding is large, and it can then lie anywhere in a tile.
  void add(const Layer& layer, const Observation& seen, bool any_size, int64_t tiles,
           std::mt19937_64& random, ThreadPool& pool) {
    if (seen.value.size() == 0) return;
    const Shape& shape = seen.value.shape();
    const ImageDims dims = ImageDims::of(Dims(shape.begin(), shape.end()), seen.channels_last);
    const Window window = resolve_window(*layer.node, dims, Shape{3, 3});
    const int64_t channels = window.channels;
    const int64_t places = window.y.input * window.x.input;
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    std::vector<float> pixels(points_ * points_ * channels);
    for (std::vector<float>& values : values_) values.clear();
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const float* image = seen.value.values<float>().data() + below(shape[0]) * places * channels;
      const int64_t top = below(ceil_div(window.y.output, side_)) * side_ - window.y.pad_before;
      const int64_t left = below(ceil_div(window.x.output, side_)) * side_ - window.x.pad_before;
      const bool is_cut = any_size && tile % 2 == 1;
      const int64_t bottom =
          std::min(window.y.input, top + (is_cut ? 2 + below(side_ + 1) : points_));
      const int64_t right =
          std::min(window.x.input, left + (is_cut ? 2 + below(side_ + 1) : points_));
      for (int64_t i = 0; i < points_ * points_; ++i) {
        const int64_t y = top + i / points_;
        const int64_t x = left + i % points_;
        const bool inside = y >= 0 && y < bottom && x >= 0 && x < right;
        const int64_t place = y * window.x.input + x;
        for (int64_t c = 0; c < channels; ++c) {
          const int64_t at = seen.channels_last ? place * channels + c : c * places + place;
          pixels[i * channels + c] = inside ? image[at] : 0;
        }
      }
      transform(pixels, channels);
    }
    for (size_t tap = 0; tap < values_.size(); ++tap) histograms_[tap].add(values_[tap], pool);
  }

  std::vector<Range> ranges(ThreadPool& pool) const {
    // The samples are a small part of all values, so their tails are short.
    constexpr double kClippingCost = 4;
    std::vector<Range> ranges(histograms_.size());
    pool.for_each(std::ssize(ranges), [&](int64_t tap, int) {
      ranges[tap] =
          choose_range(histograms_[tap], Calibrator::kMse, kActivationGrid, kClippingCost);
    });
    return ranges;
  }

 private:
  void transform(const std::vector<float>& pixels, int64_t channels) {
    const auto combine = [&](int row, const float* first, int64_t stride, float* to,
                             int64_t count) {
      for (int64_t i = 0; i < points_; ++i) {
        const float factor = input_transform(side_).at[row][i];
        for (int64_t k = 0; k < count && factor != 0; ++k) to[k] += factor * first[i * stride + k];
      }
    };
    for (int y = 0; y < points_; ++y) {
      std::vector<float> line(points_ * channels);
      combine(y, pixels.data(), points_ * channels, line.data(), points_ * channels);
      for (int x = 0; x < points_; ++x) {
        std::vector<float>& values = values_[y * points_ + x];
        values.resize(values.size() + channels);
        combine(x, line.data(), channels, &values[values.size() - channels], channels);
      }
    }
  }

  int side_;
  int points_;
  std::vector<Histogram> histograms_;
  /// For each tap, those of one batch.
  std::vector<std::vector<float>> values_;
};

}  // namespace

TapRanges observe_tap_ranges(const Calibration& calibration, std::span<const Layer> layers,
                             ThreadPool& pool) {
  constexpr int64_t kSamples = 128;
  constexpr int64_t kValuesOfATap = 1 << 18;
  const std::shared_ptr<const Dataset> all(std::shared_ptr<const Dataset>(), calibration.data);
  const std::shared_ptr<const Dataset> data = spread_samples(all, kSamples);
  ModelOptions options;
  std::vector<TapObserver> observers;
  std::vector<bool> any_size;
  const NameMap<ValueType> types = infer_types(calibration.graph);
  for (const Layer& layer : layers) {
    const Dims dims = types.at(layer.input()).dims.value_or(Dims(4));
    any_size.push_back(!dims[2].is_number() || !dims[3].is_number());
    options.observed.push_back(layer.input());
    const Range input = choose_range(calibration.histograms.at(layer.input()), Calibrator::kMinMax,
                                     kActivationGrid);
    for (const int side : kSides) observers.emplace_back(side, input);
  }
  Session session(Model(calibration.graph, options), pool);
  std::mt19937_64 random(layers.size());
  for_each_batch(*data, pool, [&](const Batch& batch) {
    session.run(batch.inputs, [&](const Observation& seen) {
      const int64_t tiles =
          ceil_div(kValuesOfATap * batch.count, data->size() * layers[seen.index].group_inputs);
      for (size_t i = 0; i < kSides.size(); ++i)
        observers[seen.index * kSides.size() + i].add(layers[seen.index], seen,
                                                      any_size[seen.index], tiles, random, pool);
    });
  });
  TapRanges ranges;
  for (size_t i = 0; i < observers.size(); ++i) {
    ranges[{layers[i / kSides.size()].output(), kSides[i % kSides.size()]}] =
        observers[i].ranges(pool);
  }
  return ranges;
}

WinogradChoice winograd_choice(int side, std::span<const Range> ranges, float input_scale) {
  // No transform of bytes goes further.
  constexpr float kFurthest = 1 << 14;
  WinogradChoice choice{side};
  for (const Range& range : ranges) {
    choice.ranges.push_back({std::clamp(std::floor(range.low / input_scale), -kFurthest, -1.0F),
                             std::clamp(std::ceil(range.high / input_scale), 1.0F, kFurthest)});
  }
  return choice;
}

}  // namespace bitfold
