// Conv, ConvTranspose, and bitfold.Conv, which is a Conv on channels-last images with a Fusion.
#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "ops/linear/pixel_groups.h"
#include "ops/linear/volume.h"
#include "ops/linear/winograd_choice.h"
#include "ops/transposed_window.h"
#include "ops/window.h"

namespace bitfold {
namespace {

Shape conv_kernel(const Site& site) {
  const Dims weights = layer_weight_dims(site);
  const ValueType spatial{.dims = Dims(weights.begin() + 2, weights.end())};
  if (!spatial.is_concrete())
    bad_input("the size of its weights, {}, must be fixed", dims_text(weights));
  return spatial.shape();
}

/// Rejects weights, for so many channels, that do not fit the rest.
void check_conv(const Site& site, const ImageDims& image, const Dim& outputs, const Dim& inputs) {
  if (conflict(image.channels, inputs)) {
    bad_input("input has {} channels but its weights expect {}", image.channels.text(),
              inputs.text());
  }
  if (site.has(kLayerBias) &&
      (site.dims(kLayerBias).size() != 1 || conflict(site.dims(kLayerBias)[0], outputs))) {
    bad_input("a bias of {} does not fit {} outputs", dims_text(site.dims(kLayerBias)),
              outputs.text());
  }
  const Shape kernel = conv_kernel(site);
  if (site.node.get<Shape>("kernel_shape", kernel) != kernel) {
    bad_input("kernel_shape disagrees with its weights of {}", dims_text(layer_weight_dims(site)));
  }
}

/// The sizes of the weights' first two axes, with all groups counted in both.
std::pair<Dim, Dim> conv_channels(const Site& site, const ImageDims& image) {
  const Dims weights = layer_weight_dims(site);
  if (weights.size() != image.spatial.size() + 2) {
    bad_input("weights of {} do not fit an input of {}", dims_text(weights),
              dims_text(image.in_order(false)));
  }
  const auto groups = site.node.get<int64_t>("group", 1);
  if (groups < 1 || (weights[0].is_number() && weights[0].value() % groups != 0)) {
    bad_input("{} channels cannot form {} groups", weights[0].text(), groups);
  }
  return {weights[0], weights[1] * groups};
}

Dims conv_dims(const Site& site, bool channels_last) {
  const ImageDims image = ImageDims::of(site.dims(kLayerInput), channels_last);
  const auto [outputs, inputs] = conv_channels(site, image);
  check_conv(site, image, outputs, inputs);
  return ImageDims{image.batch, outputs, window_output(site.node, image.spatial, conv_kernel(site))}
      .in_order(channels_last);
}

void expect_conv_inputs(const Site& site) {
  if (site.inputs.size() > 3) bad_input("it has {} inputs, but takes 2 or 3", site.inputs.size());
  expect_all_float(site);
}

std::vector<ValueType> infer_conv_transpose(const Site& site) {
  expect_conv_inputs(site);
  ImageDims image = ImageDims::of(site.dims(kLayerInput), false);
  const auto [inputs, outputs] = conv_channels(site, image);
  check_conv(site, image, outputs, inputs);
  const std::vector<TransposedAxis> axes =
      transposed_axes(site.node, image.spatial, conv_kernel(site));
  for (size_t i = 0; i < axes.size(); ++i) {
    image.spatial[i] = image.spatial[i] * axes[i].stride + axes[i].excess;
  }
  image.channels = outputs;
  return {{DType::kFloat32, image.in_order(false)}};
}

std::vector<ValueType> infer_conv(const Site& site) {
  expect_conv_inputs(site);
  return {{DType::kFloat32, conv_dims(site, false)}};
}

std::vector<ValueType> infer_fused_conv(const Site& site) {
  Dims dims = conv_dims(site, true);
  if (site.node.has(kPoolsByTwo)) {
    for (Dim& size : std::span(dims).subspan(1, dims.size() - 2)) {
      if (size == 1) bad_input("the MaxPool after it has a window of 2, but a size of 1");
      size = size.is_number() ? size / 2 : Dim();
    }
  }
  return {{Fusion::of(site.node).output_dtype(), dims}};
}

Step bind_fused_conv(const Binding& binding) {
  const ImageDims image = ImageDims::of(binding.dims(kLayerInput), true);
  const auto groups = binding.node.get<int64_t>("group", 1);
  if (image.spatial.size() == 3) {
    return bind_volume_layer(binding, window_axes(binding.node, image, conv_kernel(binding)),
                             groups);
  }
  const LayerShape shape{.images = image.batch.value(),
                         .window = resolve_window(binding.node, image, conv_kernel(binding)),
                         .groups = groups,
                         .outputs = binding.output_shape().back()};
  return bind_in_pixel_groups(binding, shape);
}

}  // namespace

std::span<const Operator> convolution_operators() {
  static constexpr Operator kOperators[] = {
      {"Conv", infer_conv, nullptr},
      {"ConvTranspose", infer_conv_transpose, nullptr},
      {"bitfold.Conv", infer_fused_conv, bind_fused_conv},
  };
  return kOperators;
}

}  // namespace bitfold
