// Layers with weights that are learned, and the gradients of all that slides a window.
#include <array>

#include "ops/window.h"
#include "train/ops/operators.h"
#include "train/ops/products.h"

namespace bitfold {
namespace {

Shape kernel_of(const Shape& weights) {
  return {weights.begin(), weights.end() - 2};
}

ConvShape conv_shape(const Node& node, const Shape& input, const Shape& weights) {
  if (weights.size() == 2) {
    return {element_count(input) / weights[0], {.channels = weights[0]}, weights[1], 1};
  }
  const ImageDims image = ImageDims::of({input.begin(), input.end()}, true);
  return {input[0], resolve_window(node, image, kernel_of(weights)), weights.back(),
          node.get<int64_t>("group", 1)};
}

ConvShape conv_shape_of_gradient(const Node& node) {
  return conv_shape(node, node.get<Shape>("input_shape"), node.get<Shape>("weight_shape"));
}

struct ImageFloats {
  explicit ImageFloats(const Window& window)
      : input(window.y.input * window.x.input * window.channels),
        output(window.y.output * window.x.output * window.channels) {}

  int64_t input;
  int64_t output;
};

/// The step that lets `kernel` add to the zeroed gradient of each image. `fill(call, image, part)`
/// gives it the rest of what it reads.
template <class Fill>
Step image_gradient_step(void (*kernel)(const WindowCall&), const Window& window, int64_t images,
                         const Fill& fill) {
  return {[=, floats = ImageFloats(window).input](const Call& call) {
    call.pool.for_each(images, [&](int64_t image, int) {
      WindowCall part{.window = &window, .result = call.output<float>() + image * floats};
      std::fill_n(part.result, floats, 0.0F);
      fill(call, image, part);
      kernel(part);
    });
  }};
}

std::vector<ValueType> infer_layer(const Site& site) {
  const Shape weights = site.type(1).shape();
  Dims dims = site.dims(0);
  if (weights.size() > 2) {
    ImageDims image = ImageDims::of(dims, true);
    image.spatial = window_output(site.node, image.spatial, kernel_of(weights));
    dims = image.in_order(true);
  }
  dims.back() = weights.back();
  return {{DType::kFloat32, dims}};
}

Step bind_learned_layer(const Binding& binding) {
  const TrainingKernels* kernels = &kernels_for(binding);
  const ConvShape shape = conv_shape(binding.node, binding.shape(0), binding.shape(1));
  if (!shape.is_depthwise()) {
    return convolution_step(binding, *kernels, shape, binding.node.has("relu"));
  }
  return {[=, floats = ImageFloats(shape.window), has_bias = binding.has(2)](const Call& call) {
    call.pool.for_each(shape.images, [&](int64_t image, int) {
      kernels->depthwise({.window = &shape.window,
                          .input = call.input<float>(0) + image * floats.input,
                          .weights = call.input<float>(1),
                          .bias = has_bias ? call.input<float>(2) : nullptr,
                          .result = call.output<float>() + image * floats.output});
    });
  }};
}

template <bool kOfWeights>
std::vector<ValueType> infer_layer_gradient(const Site& site) {
  const auto& shape = site.node.get<Shape>(kOfWeights ? "weight_shape" : "input_shape");
  return {ValueType::of(DType::kFloat32, shape)};
}

Step bind_input_gradient(const Binding& binding) {
  const TrainingKernels& kernels = kernels_for(binding);
  const ConvShape shape = conv_shape_of_gradient(binding.node);
  if (!shape.is_depthwise()) return input_gradient_step(binding, kernels, shape);
  return image_gradient_step(
      kernels.depthwise_input_gradient, shape.window, shape.images,
      [floats = ImageFloats(shape.window)](const Call& call, int64_t image, WindowCall& part) {
        part.output_gradient = call.input<float>(0) + image * floats.output;
        part.weights = call.input<float>(1);
      });
}

Step bind_patches_gradient(const Binding& binding) {
  const ConvShape shape = conv_shape_of_gradient(binding.node);
  return image_gradient_step(kernels_for(binding).patches_gradient, shape.window, shape.images,
                             [floats = ImageFloats(shape.window).output * shape.taps()](
                                 const Call& call, int64_t image, WindowCall& part) {
                               part.output_gradient = call.input<float>(0) + image * floats;
                             });
}

Step bind_weight_gradient(const Binding& binding) {
  const TrainingKernels* kernels = &kernels_for(binding);
  const ConvShape shape = conv_shape_of_gradient(binding.node);
  if (!shape.is_depthwise()) return weight_gradient_step(binding, *kernels, shape);
  const int64_t width = shape.taps() * shape.outputs;
  const auto run = [=, floats = ImageFloats(shape.window)](const Call& call) {
    sum_in_parts(call.pool, shape.images, width, reinterpret_cast<float*>(call.scratch),
                 call.output<float>(), [&](int64_t begin, int64_t end, float* sums) {
                   for (int64_t image = begin; image < end; ++image) {
                     kernels->depthwise_weight_gradient(
                         {.window = &shape.window,
                          .input = call.input<float>(0) + image * floats.input,
                          .output_gradient = call.input<float>(1) + image * floats.output,
                          .result = sums});
                   }
                 });
  };
  return {.run = run, .scratch_bytes = 4 * partial_sum_floats(width)};
}

std::vector<ValueType> infer_pool_gradient(const Site& site) {
  return {site.type(0)};
}

Step bind_pool_gradient(const Binding& binding) {
  const TrainingKernels& kernels = kernels_for(binding);
  const Node& node = binding.node;
  const ImageDims image = ImageDims::of(binding.dims(0), true);
  const Window window =
      resolve_window(node, image, node.get<Shape>("kernel_shape", image.spatial_shape()));
  const bool count_padding = node.get<int64_t>("count_include_pad", 0) != 0;
  return image_gradient_step(
      node.has("largest") ? kernels.max_pool_gradient : kernels.average_pool_gradient, window,
      image.batch.value(),
      [=, floats = ImageFloats(window)](const Call& call, int64_t index, WindowCall& part) {
        part.input = call.input<float>(0) + index * floats.input;
        part.output = call.input<float>(1) + index * floats.output;
        part.output_gradient = call.input<float>(2) + index * floats.output;
        part.count_padding = count_padding;
      });
}

}  // namespace

std::span<const Operator> layer_operators() {
  static constexpr std::array kOperators{
      Operator{kLayerOp, infer_layer, bind_learned_layer},
      Operator{kLayerInputGradientOp, infer_layer_gradient<false>, bind_input_gradient},
      Operator{kLayerWeightGradientOp, infer_layer_gradient<true>, bind_weight_gradient},
      Operator{kPatchesGradientOp, infer_layer_gradient<false>, bind_patches_gradient},
      Operator{kPoolGradientOp, infer_pool_gradient, bind_pool_gradient},
  };
  return kOperators;
}

}  // namespace bitfold
