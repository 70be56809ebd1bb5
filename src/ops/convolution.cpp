// Conv, and bitfold.Conv, which is the same on channels-last images with a Fusion.
#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "ops/linear/layer.h"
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

Dims conv_dims(const Site& site, bool channels_last) {
  const ImageDims image = ImageDims::of(site.dims(kLayerInput), channels_last);
  const Dims weights = layer_weight_dims(site);
  if (weights.size() != image.spatial.size() + 2) {
    bad_input("weights of {} do not fit an input of {}", dims_text(weights),
              dims_text(image.in_order(false)));
  }
  const auto groups = site.node.get<int64_t>("group", 1);
  if (groups < 1 || (weights[0].is_number() && weights[0].value() % groups != 0)) {
    bad_input("{} outputs cannot form {} groups", weights[0].text(), groups);
  }
  if (conflict(image.channels, weights[1] * groups)) {
    bad_input("input has {} channels but its weights expect {}", image.channels.text(),
              (weights[1] * groups).text());
  }
  if (site.has(kLayerBias) &&
      (site.dims(kLayerBias).size() != 1 || conflict(site.dims(kLayerBias)[0], weights[0]))) {
    bad_input("a bias of {} does not fit {} outputs", dims_text(site.dims(kLayerBias)),
              weights[0].text());
  }
  const Shape kernel = conv_kernel(site);
  if (site.node.get<Shape>("kernel_shape", kernel) != kernel) {
    bad_input("kernel_shape disagrees with its weights of {}", dims_text(weights));
  }
  return ImageDims{image.batch, weights[0], window_output(site.node, image.spatial, kernel)}
      .in_order(channels_last);
}

std::vector<ValueType> infer_conv(const Site& site) {
  if (site.inputs.size() > 3) bad_input("it has {} inputs, but takes 2 or 3", site.inputs.size());
  expect_all_float(site);
  return {{DType::kFloat32, conv_dims(site, false)}};
}

std::vector<ValueType> infer_fused_conv(const Site& site) {
  return {{Fusion::of(site.node).output_dtype(), conv_dims(site, true)}};
}

Step bind_fused_conv(const Binding& binding) {
  const ImageDims image = ImageDims::of(binding.dims(kLayerInput), true);
  const LayerShape shape{.images = image.batch.value(),
                         .window = resolve_window(binding.node, image, conv_kernel(binding)),
                         .groups = binding.node.get<int64_t>("group", 1),
                         .outputs = binding.output_shape().back()};
  return bind_layer(binding, shape, 0);
}

}  // namespace

std::span<const Operator> convolution_operators() {
  static constexpr Operator kOperators[] = {
      {"Conv", infer_conv, nullptr},
      {"bitfold.Conv", infer_fused_conv, bind_fused_conv},
  };
  return kOperators;
}

}  // namespace bitfold
