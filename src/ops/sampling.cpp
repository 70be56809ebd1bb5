// Operators that read images between their pixels: GridSample and RoiAlign.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

/// The pixels that make up one sample, and their weights.
class SampleTaps {
 public:
  struct Tap {
    int64_t offset;
    float weight;
  };

  /// Adds an inner axis of `size` pixels, read by `along`.
  void extend(int64_t size, std::span<const Tap> along) {
    const int64_t factor = std::ssize(along);
    for (int64_t i = count_ * factor - 1; i >= 0; --i) {
      const Tap outer = taps_[i / factor];
      taps_[i] = {outer.offset * size + along[i % factor].offset,
                  outer.weight * along[i % factor].weight};
    }
    count_ *= factor;
  }

  std::span<const Tap> taps() const { return std::span(taps_).first(count_); }

  float sample(const float* image) const {
    float sum = 0;
    for (const Tap& tap : taps()) sum += tap.weight * image[tap.offset];
    return sum;
  }

 private:
  std::array<Tap, 64> taps_{{{0, 1}}};  // Four along each of three axes.
  int64_t count_ = 1;
};

/// The position of an attribute's value among `names`; the first is the default.
int choice_among(const Node& node, std::string_view attribute,
                 std::initializer_list<std::string_view> names) {
  const auto name = node.get<std::string>(attribute, std::string(*names.begin()));
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) bad_input("{} '{}' is not supported", attribute, name);
  return static_cast<int>(found - names.begin());
}

struct GridReading {
  enum Mode { kLinear, kNearest, kCubic };
  enum Outside { kZeros, kBorder, kReflection };

  explicit GridReading(const Node& node)
      : mode(static_cast<Mode>(choice_among(node, "mode", {"linear", "nearest", "cubic"}))),
        outside(static_cast<Outside>(
            choice_among(node, "padding_mode", {"zeros", "border", "reflection"}))),
        aligns_corners(node.get<int64_t>("align_corners", 0) != 0) {}

  float brought_inside(float position, float last) const {
    if (outside == kZeros) return position;
    const float margin = aligns_corners ? 0 : 0.5F;
    const float span = last + 2 * margin;
    if (outside == kReflection && span > 0) {
      position = std::abs(std::remainder(position + margin, 2 * span)) - margin;
    }
    return std::fmin(std::fmax(position, 0.0F), last);
  }

  /// Keys' kernel with a = -3/4, or a triangle.
  float weight_at(float distance) const {
    constexpr float kA = -0.75F;
    if (mode != kCubic) return mode == kNearest ? 1 : 1 - distance;
    if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
    return kA * (((distance - 5) * distance + 8) * distance - 4);
  }

  /// `coordinate` runs from -1 to 1 over an axis of `size` pixels.
  void extend(SampleTaps& taps, float coordinate, int64_t size) const {
    const auto last = static_cast<float>(size - 1);
    const float position =
        aligns_corners ? (coordinate + 1) / 2 * last : ((coordinate + 1) * (last + 1) - 1) / 2;
    const int width = mode == kCubic ? 4 : mode == kLinear ? 2 : 1;
    const float first = mode == kNearest ? std::nearbyint(position)
                                         : std::floor(position) - (mode == kCubic ? 1.0F : 0.0F);
    std::array<SampleTaps::Tap, 4> along{};
    size_t count = 0;
    for (int i = 0; i < width; ++i) {
      const float wanted = first + static_cast<float>(i);
      const float pixel = brought_inside(wanted, last);
      if (!(pixel >= 0 && pixel <= last)) continue;
      along[count++] = {std::min<int64_t>(std::llround(pixel), size - 1),
                        std::isfinite(position) ? weight_at(std::abs(position - wanted))
                                                : 1.0F / static_cast<float>(width)};
    }
    taps.extend(size, std::span(along).first(count));
  }

  Mode mode;
  Outside outside;
  bool aligns_corners;
};

std::vector<ValueType> infer_grid_sample(const Site& site) {
  expect_all_float(site);
  const Dims& image = site.dims(0);
  const Dims& grid = dims_of_rank(site, 1, image.size());
  if (image.size() < 3 || image.size() > 5 || conflict(grid[0], image[0]) ||
      conflict(grid.back(), std::ssize(image) - 2)) {
    bad_input("grid {} does not fit image {}", dims_text(grid), dims_text(image));
  }
  Dims dims{image[0], image[1]};
  dims.insert(dims.end(), grid.begin() + 1, grid.end() - 1);
  return {{DType::kFloat32, dims}};
}

Step bind_grid_sample(const Binding& binding) {
  const GridReading reading(binding.node);
  const Shape shape = binding.shape(0);
  const AroundAxis x = around_axis(shape, 1);
  const int64_t points = around_axis(binding.output_shape(), 1).inner;
  const int64_t axes = std::ssize(shape) - 2;
  if (x.inner == 0) bad_input("its image {} is empty", shape_text(shape));
  return {[=](const Call& call) {
    call.pool.for_ranges(
        x.outer * points, ceil_div(kTaskElements / 16, x.size), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            SampleTaps taps;
            for (int64_t axis = 0; axis < axes; ++axis) {
              reading.extend(taps, call.input<float>(1)[(i + 1) * axes - 1 - axis],
                             shape[axis + 2]);
            }
            for (int64_t plane = i / points * x.size; plane < (i / points + 1) * x.size; ++plane) {
              call.output<float>()[plane * points + i % points] =
                  taps.sample(call.input<float>(0) + plane * x.inner);
            }
          }
        });
  }};
}

std::vector<ValueType> infer_roi_align(const Site& site) {
  expect_float_first(site);
  expect_type_of_first(site, 1);
  expect_dtype(site, 2, DType::kInt64);
  const Dims& regions = dims_of_rank(site, 1, 2);
  if (conflict(regions[1], 4) || conflict(regions[0], dims_of_rank(site, 2, 1)[0])) {
    bad_input("regions {} do not fit batch indices {}", dims_text(regions),
              dims_text(site.dims(2)));
  }
  return {{DType::kFloat32,
           Dims{regions[0], dims_of_rank(site, 0, 4)[1], site.node.get<int64_t>("output_height", 1),
                site.node.get<int64_t>("output_width", 1)}}};
}

/// One axis of a region, cut into bins of `samples` points each.
struct RegionAxis {
  int64_t size;
  float start;
  float bin;
  int64_t samples;

  void extend(SampleTaps& taps, int64_t bin_index, int64_t sample) const {
    const float position = start + static_cast<float>(bin_index) * bin +
                           (static_cast<float>(sample) + 0.5F) * bin / static_cast<float>(samples);
    if (!(position >= -1 && position <= static_cast<float>(size))) return taps.extend(size, {});
    const float inside = std::clamp(position, 0.0F, static_cast<float>(size - 1));
    const int64_t low = std::min(static_cast<int64_t>(inside), size - 1);
    const float share = inside - static_cast<float>(low);
    taps.extend(size, std::array<SampleTaps::Tap, 2>{
                          {{low, 1 - share}, {std::min(low + 1, size - 1), share}}});
  }
};

class RoiAlignment {
 public:
  explicit RoiAlignment(const Binding& binding)
      : from_(binding.shape(0)),
        to_(binding.output_shape()),
        scale_(binding.node.get<float>("spatial_scale", 1)),
        samples_(binding.node.get<int64_t>("sampling_ratio", 0)),
        takes_max_(choice_among(binding.node, "mode", {"avg", "max"}) == 1),
        is_shifted_(choice_among(binding.node, "coordinate_transformation_mode",
                                 {"half_pixel", "output_half_pixel"}) == 0) {
    if (element_count(from_) == 0) bad_input("its image {} is empty", shape_text(from_));
  }

  void operator()(const Call& call) const {
    call.pool.for_each(to_[0], [&](int64_t region, int /*thread*/) {
      const int64_t bins = to_[2] * to_[3];
      const int64_t image = resolve_index(call.input<int64_t>(2)[region], from_[0]);
      const float* corners = call.input<float>(1) + region * 4;
      const RegionAxis y = axis_between(corners[1], corners[3], 2);
      const RegionAxis x = axis_between(corners[0], corners[2], 3);
      float* results = call.output<float>() + region * to_[1] * bins;
      std::fill_n(results, to_[1] * bins, 0.0F);
      for (int64_t bin = 0; bin < bins; ++bin) {
        pool_bin(call.input<float>(0) + image * from_[1] * y.size * x.size, y, x, bin,
                 results + bin);
      }
    });
  }

 private:
  RegionAxis axis_between(float low, float high, size_t axis) const {
    constexpr float kMostSamples = 1024;
    const float length =
        is_shifted_ ? (high - low) * scale_ : std::max((high - low) * scale_, 1.0F);
    const float bin = length / static_cast<float>(to_[axis]);
    const float samples =
        samples_ > 0 ? static_cast<float>(samples_) : std::fmax(std::ceil(bin), 0.0F);
    if (samples > kMostSamples)
      bad_input("a bin has {} samples a side; the limit is {}", samples, kMostSamples);
    return {from_[axis], low * scale_ - (is_shifted_ ? 0.5F : 0), bin,
            static_cast<int64_t>(samples)};
  }

  void pool_bin(const float* image, const RegionAxis& y, const RegionAxis& x, int64_t bin,
                float* results) const {
    const int64_t count = y.samples * x.samples;
    for (int64_t sample = 0; sample < count; ++sample) {
      SampleTaps taps;
      y.extend(taps, bin / to_[3], sample / x.samples);
      x.extend(taps, bin % to_[3], sample % x.samples);
      for (int64_t channel = 0; channel < to_[1]; ++channel) {
        const float* plane = image + channel * y.size * x.size;
        float& result = results[channel * to_[2] * to_[3]];
        if (!takes_max_) {
          result += taps.sample(plane) / static_cast<float>(count);
          continue;
        }
        // ONNX takes the greatest of the weighted pixels, not of their sums.
        float most = taps.taps().empty() ? 0 : -INFINITY;
        for (const SampleTaps::Tap& tap : taps.taps())
          most = std::max(most, tap.weight * plane[tap.offset]);
        result = sample == 0 ? most : std::max(result, most);
      }
    }
  }

  Shape from_;
  Shape to_;
  float scale_;
  int64_t samples_;
  bool takes_max_;
  bool is_shifted_;
};

Step bind_roi_align(const Binding& binding) {
  return {RoiAlignment(binding)};
}

}  // namespace

std::span<const Operator> sampling_operators() {
  static constexpr std::array kOperators{
      Operator{"GridSample", infer_grid_sample, bind_grid_sample},
      Operator{"RoiAlign", infer_roi_align, bind_roi_align},
  };
  return kOperators;
}

}  // namespace bitfold
