#include "ops/resampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/arguments.h"

namespace bitfold {
namespace {

enum ResizeInput : size_t { kResizeRegion = 1, kResizeScales, kResizeSizes };

struct AxisScaling {
  Dim output;
  double scale = 1;
  /// The region of interest, as shares of the input.
  double start = 0;
  double end = 1;
};

/// Exporters write an empty tensor for an input that they leave out.
bool is_given(const Site& site, size_t input) {
  return site.has(input) && product_of(site.dims(input)) != 0;
}

std::string coordinate_mode(const Node& node) {
  return node.get<std::string>("coordinate_transformation_mode", "half_pixel");
}

std::vector<int64_t> resized_axes(const Site& site) {
  const int64_t rank = std::ssize(site.dims(0));
  return resolve_axes(site.node.get<Shape>("axes", first_axes(rank)), rank);
}

Dim scaled_size(const Dim& size, double scale) {
  constexpr double kLargest = 0x1p40;
  if (!(scale > 0 && scale < kLargest)) bad_input("it cannot scale by {}", scale);
  if (!size.is_number()) return scale == std::floor(scale) ? size * std::llround(scale) : Dim();
  // In float, as ONNX Runtime has it: 10 times the float nearest to 0.7 is then 7.
  const float product = static_cast<float>(size.value()) * static_cast<float>(scale);
  return scale == 1 ? size
                    : static_cast<int64_t>(std::min<double>(product, kLargest * kLargest / 0x1p20));
}

void scale_by_factors(const Site& site, std::vector<AxisScaling>& scalings) {
  const std::vector<int64_t> axes = resized_axes(site);
  const Tensor* given = site.inputs[kResizeScales].constant;
  const std::vector<double> scales =
      given != nullptr ? given->to_vector<double>() : std::vector<double>();
  if (given != nullptr && scales.size() != axes.size()) {
    bad_input("it has {} scales for {} axes", scales.size(), axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisScaling& axis = scalings[axes[i]];
    axis = given != nullptr ? AxisScaling{scaled_size(axis.output, scales[i]), scales[i]}
                            : AxisScaling{};
  }
}

void scale_to_sizes(const Site& site, std::vector<AxisScaling>& scalings) {
  const std::vector<int64_t> axes = resized_axes(site);
  const Dims sizes = list_entries(site, kResizeSizes).value_or(Dims(axes.size()));
  if (sizes.size() != axes.size())
    bad_input("it has {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& input = site.dims(0)[axes[i]];
    scalings[axes[i]].output = sizes[i];
    if (!input.is_number() || !sizes[i].is_number() || input == 0) continue;
    scales.push_back(static_cast<double>(sizes[i].value()) / static_cast<double>(input.value()));
    scalings[axes[i]].scale = scales.back();
  }
  const auto policy = site.node.get<std::string>("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return;
  if (policy != "not_larger" && policy != "not_smaller") {
    bad_input("keep_aspect_ratio_policy '{}' is unknown", policy);
  }
  for (const int64_t axis : axes) {
    scalings[axis] = {};
    if (scales.size() != axes.size()) continue;
    const double scale =
        policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
    scalings[axis] = {std::llround(scale * static_cast<double>(site.dims(0)[axis].value())), scale};
  }
}

std::vector<AxisScaling> axis_scalings(const Site& site) {
  std::vector<AxisScaling> scalings;
  for (const Dim& size : site.dims(0)) scalings.push_back({size});
  if (is_given(site, kResizeSizes)) {
    scale_to_sizes(site, scalings);
  } else if (is_given(site, kResizeScales)) {
    scale_by_factors(site, scalings);
  } else {
    bad_input("it needs scales or sizes");
  }
  return scalings;
}

/// Where the centre of an output lies among the inputs.
double source_position(std::string_view mode, const AxisScaling& axis, double input,
                       double output) {
  const auto length = static_cast<double>(axis.output.value());
  const double centred = (output + 0.5) / axis.scale - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "asymmetric") return output / axis.scale;
  if (mode == "pytorch_half_pixel") return length > 1 ? centred : 0;
  if (mode == "tf_half_pixel_for_nn") return centred + 0.5;
  if (mode == "half_pixel_symmetric") return centred + (input - length / axis.scale) / 2;
  if (mode != "align_corners" && mode != "tf_crop_and_resize") {
    bad_input("coordinate_transformation_mode '{}' is unknown", mode);
  }
  if (length == 1) return mode == "align_corners" ? 0 : (axis.start + axis.end) / 2 * (input - 1);
  return axis.start * (input - 1) + output * (axis.end - axis.start) * (input - 1) / (length - 1);
}

double nearest_position(std::string_view mode, double position) {
  if (mode == "round_prefer_floor") return std::ceil(position - 0.5);
  if (mode == "round_prefer_ceil") return std::floor(position + 0.5);
  if (mode != "floor" && mode != "ceil") bad_input("nearest_mode '{}' is unknown", mode);
  return mode == "floor" ? std::floor(position) : std::ceil(position);
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

/// The weights of the inputs around a position.
class Interpolation {
 public:
  Interpolation(const Node& node, double scale)
      : cubic_(node.get<std::string>("mode") == "cubic"),
        exclude_outside_(node.get<int64_t>("exclude_outside", 0) != 0),
        coefficient_(node.get<float>("cubic_coeff_a", -0.75F)),
        squeeze_(node.get<int64_t>("antialias", 0) != 0 ? std::min(scale, 1.0) : 1) {}

  int64_t taps() const { return 2 * static_cast<int64_t>(std::ceil((cubic_ ? 2 : 1) / squeeze_)); }

  void add_taps(double position, AxisSamples& samples) const {
    const int64_t first = static_cast<int64_t>(std::floor(position)) + 1 - taps() / 2;
    std::vector<double> weights;
    for (int64_t at = first; at < first + taps(); ++at) {
      const double distance = std::abs(static_cast<double>(at) - position) * squeeze_;
      const double weight =
          cubic_ ? cubic_weight(distance, coefficient_) : std::max(1 - distance, 0.0);
      samples.sources.push_back(std::clamp<int64_t>(at, 0, samples.input - 1));
      weights.push_back(exclude_outside_ && samples.sources.back() != at ? 0 : weight);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      samples.weights.push_back(static_cast<float>(weight / total));
  }

 private:
  bool cubic_;
  bool exclude_outside_;
  double coefficient_;
  double squeeze_;
};

AxisSamples sample_axis(const Node& node, const AxisScaling& axis, int64_t input) {
  const std::string mode = coordinate_mode(node);
  const auto rounding = node.get<std::string>("nearest_mode", "round_prefer_floor");
  const auto size = static_cast<double>(input);
  const bool kept = axis.scale == 1 && axis.start == 0 && axis.end == 1;
  std::optional<Interpolation> interpolation;
  if (!kept && node.get<std::string>("mode", "nearest") != "nearest")
    interpolation.emplace(node, axis.scale);
  AxisSamples samples{input, axis.output.value(), interpolation ? interpolation->taps() : 1};
  for (int64_t output = 0; output < samples.output; ++output) {
    auto position = static_cast<double>(output);
    if (!kept) position = source_position(mode, axis, size, position);
    const bool outside = mode == "tf_crop_and_resize" && !(position >= 0 && position <= size - 1);
    samples.outside.push_back(outside);
    if (outside) position = 0;
    if (interpolation) {
      interpolation->add_taps(position, samples);
      continue;
    }
    // A float absorbs the error of the division, which would tip a position that is whole.
    const double nearest = nearest_position(rounding, static_cast<float>(position));
    samples.sources.push_back(kept ? output
                                   : static_cast<int64_t>(std::clamp(nearest, 0.0, size - 1)));
    samples.weights.push_back(1);
  }
  return samples;
}

}  // namespace

bool AxisSamples::changes_nothing() const {
  return sources == first_axes(input) && taps == 1 && std::ranges::count(outside, true) == 0;
}

Dims resized_dims(const Site& site) {
  const auto mode = site.node.get<std::string>("mode", "nearest");
  if (mode != "nearest" && mode != "linear" && mode != "cubic")
    bad_input("mode '{}' is unknown", mode);
  if (site.dims(0).empty()) bad_input("it cannot resize a scalar");
  Dims dims;
  for (const AxisScaling& axis : axis_scalings(site)) dims.push_back(axis.output);
  return dims;
}

std::vector<AxisSamples> resize_samples(const Binding& binding) {
  constexpr int64_t kLongestAxis = int64_t{1} << 26;
  const Shape shape = binding.shape(0);
  if (element_count(shape) == 0) bad_input("its input is empty");
  if (std::ranges::max(binding.output_shape()) > kLongestAxis) bad_input("its output is too large");
  std::vector<AxisScaling> scalings = axis_scalings(binding);
  if (coordinate_mode(binding.node) == "tf_crop_and_resize" && is_given(binding, kResizeRegion)) {
    const std::vector<int64_t> axes = resized_axes(binding);
    const std::vector<double> region = binding.constant(kResizeRegion).to_vector<double>();
    if (region.size() != 2 * axes.size()) bad_input("roi must have {} numbers", 2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      scalings[axes[i]].start = region[i];
      scalings[axes[i]].end = region[axes.size() + i];
    }
  }
  std::vector<AxisSamples> samples;
  for (size_t i = 0; i < shape.size(); ++i)
    samples.push_back(sample_axis(binding.node, scalings[i], shape[i]));
  return samples;
}

bool is_nearest_resize(const Node& node) {
  return node.op == "Resize" && node.get<std::string>("mode", "nearest") == "nearest" &&
         coordinate_mode(node) != "tf_crop_and_resize";
}

}  // namespace bitfold
