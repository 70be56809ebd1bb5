#include "ops/linear/layer.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/platform.h"
#include "ops/fusion.h"
#include "ops/linear/depthwise_plan.h"
#include "ops/linear/gemm_plan.h"
#include "ops/linear/packing.h"

namespace bitfold {
namespace {

/// A layer's constants in the form that its kernel reads.
struct PackedLayer {
  Tensor weights;
  Tensor bias;
  Tensor scale;
  /// With all but the output and the residual filled in.
  Epilogue epilogue;
};

/// The sum of each output's weights.
std::vector<uint32_t> weight_sums(const Tensor& weights, int64_t outputs, bool outputs_last) {
  const int8_t* values = weights.values<int8_t>().data();
  const int64_t depth = weights.size() / outputs;
  std::vector<uint32_t> sums(outputs);
  for (int64_t row = 0; row < (outputs_last ? depth : outputs); ++row) {
    if (outputs_last) {
      for (uint32_t& sum : sums) sum += *values++;
    } else {
      uint32_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += *values++;
      sums[row] = sum;
    }
  }
  return sums;
}

/// `sum w (x - Zx) + b = sum w x + (b - Zx sum w)`, so the zero point costs nothing at run time.
/// The parts may wrap around, since the total does not.
Tensor starting_sums(const Binding& binding, const Fusion& fusion, int64_t outputs,
                     bool outputs_last) {
  Tensor bias = binding.has(kLayerBias)
                    ? binding.constant(kLayerBias).copy()
                    : Tensor::zeros(fusion.input ? DType::kInt32 : DType::kFloat32, {outputs});
  if (!fusion.input || fusion.input->zero_point == 0) return bias;
  const std::vector<uint32_t> sums =
      weight_sums(binding.constant(kLayerWeights), outputs, outputs_last);
  const std::span<int32_t> values = bias.mutable_values<int32_t>();
  for (int64_t i = 0; i < outputs; ++i) {
    values[i] = static_cast<int32_t>(values[i] - fusion.input->zero_point * sums[i]);
  }
  return bias;
}

/// Pads each of `groups` stretches of 4-byte values to `group_columns`.
Tensor pad_columns(const Tensor& values, int64_t groups, int64_t group_columns) {
  Tensor padded = Tensor::zeros(values.dtype(), {groups, group_columns});
  const int64_t bytes = values.bytes() / groups;
  for (int64_t group = 0; group < groups; ++group) {
    std::copy_n(values.data() + group * bytes, bytes, padded.data() + group * group_columns * 4);
  }
  return padded;
}

Storage storage_of(const std::optional<QuantParams>& params) {
  return params ? Storage::kBytes : Storage::kFloats;
}

PackedLayer complete_layer(const Binding& binding, const LayerShape& shape, bool outputs_last,
                           Tensor weights, int64_t groups, int64_t group_columns) {
  const Fusion fusion = Fusion::of(binding.node);
  PackedLayer layer{std::move(weights)};
  layer.bias = pad_columns(starting_sums(binding, fusion, shape.outputs, outputs_last), groups,
                           group_columns);
  const Tensor& source = binding.constant(kLayerWeights);
  release_mapped_pages({source.data(), static_cast<size_t>(source.bytes())});

  // Sums go straight to the output's steps, unless an activation needs their real values first.
  const float output_scale = fusion.output ? fusion.output->scale : 1;
  const float unit = fusion.has_curve() ? 1 : output_scale;
  const Range limits = fusion.limits();
  Epilogue& epilogue = layer.epilogue;
  epilogue = {
      .bias = layer.bias.data(),
      .residual_storage = binding.has(kLayerResidual) ? storage_of(fusion.second) : Storage::kNone,
      .residual_zero = fusion.second ? fusion.second->zero_point : 0,
      .residual_scale = (fusion.second ? fusion.second->scale : 1) / unit,
      .activate = fusion.has_curve(),
      .activation = fusion.activation.value_or(Unary{}),
      .activation_scale = unit / output_scale,
      .clip = fusion.activation && !fusion.has_curve(),
      .low = limits.low,
      .high = limits.high,
      .output_storage = storage_of(fusion.output),
      .zero_point = fusion.output ? fusion.output->zero_point : 0};
  if (!fusion.input) return layer;

  std::vector<float> scales = binding.constant(kLayerScales).to_vector<float>();
  float largest = 0;
  for (float& scale : scales) {
    scale = scale * fusion.input->scale / unit;
    largest = std::max(largest, std::abs(scale));
  }
  layer.scale = pad_columns(Tensor::vector(scales), groups, group_columns);
  epilogue.scale = layer.scale.values<float>().data();
  if (fusion.output) {
    // Narrowing to bytes saturates by itself, provided that rounding to int32 did not overflow.
    epilogue.clip =
        limits.high - limits.low < 255 || largest > 0.5F || epilogue.residual_scale > 0x1p20F;
  }
  return layer;
}

/// `make_plan(shape, threads)` gives the driver, for the whole layer or for some of its rows.
template <class MakePlan>
Step layer_step(const LayerShape& shape, int threads, const MakePlan& make_plan,
                const std::shared_ptr<const PackedLayer>& layer) {
  auto plan = make_plan(shape, threads);
  Step step{.kernel = plan.name(), .scratch_bytes = plan.scratch_bytes(), .macs = shape.macs()};
  const bool has_residual = layer->epilogue.residual_storage != Storage::kNone;
  step.slicing =
      RowSlicing{.images = shape.images,
                 .y = shape.window.y,
                 .residual = has_residual ? std::optional<size_t>(kLayerResidual) : std::nullopt,
                 .cycles = plan.cycles(),
                 .weight_bytes = layer->weights.bytes(),
                 .slice = [=](const WindowAxis& y) {
                   LayerShape part = shape;
                   part.images = 1;
                   part.window.y = y;
                   return layer_step(part, 1, make_plan, layer);
                 }};
  step.run = [plan = std::move(plan), layer, has_residual](const Call& call) {
    Epilogue epilogue = layer->epilogue;
    epilogue.output = call.outputs[0];
    if (has_residual) epilogue.residual = call.inputs[kLayerResidual];
    plan.run(call.inputs[kLayerInput], layer->weights.data(), epilogue, call.scratch, call.pool);
  };
  return step;
}

}  // namespace

Step bind_layer(const Binding& binding, const LayerShape& shape, bool outputs_last) {
  if (binding.has(kLayerResidual) && binding.shape(kLayerResidual) != binding.output_shape()) {
    bad_input("cannot add {} to its output of {}", shape_text(binding.shape(kLayerResidual)),
              shape_text(binding.output_shape()));
  }
  const Tensor& weights = binding.constant(kLayerWeights);
  if (weights.size() == 0) bad_input("its weights are empty");
  const KernelSet& kernels = binding.kernels;
  const std::optional<QuantParams> input = Fusion::of(binding.node).input;
  const int32_t zero = input ? input->zero_point : 0;

  Step step;
  if (shape.groups > 1 && shape.group_inputs() == 1 && shape.group_outputs() == 1) {
    const DepthwiseKernel& kernel = input ? kernels.int8_depthwise : kernels.float_depthwise;
    auto layer = binding.cache.get<PackedLayer>("depthwise", [&] {
      return complete_layer(binding, shape, false, pack_depthwise(weights, kernel), 1,
                            round_up(shape.outputs, kernel.block));
    });
    const auto make_plan = [kernel, zero, bytes = input ? 1 : 4](const LayerShape& part,
                                                                 int threads) {
      return DepthwisePlan(part, kernel, bytes, zero, threads);
    };
    step = layer_step(shape, binding.threads, make_plan, layer);
  } else {
    const PanelLayout layout(shape, input ? kernels.int8_gemm : kernels.float_gemm);
    auto layer = binding.cache.get<PackedLayer>("panels", [&] {
      return complete_layer(binding, shape, outputs_last,
                            pack_panels(shape, layout, {weights.data(), outputs_last}, kernels),
                            layout.groups, layout.group_columns);
    });
    const auto make_plan = [layout, zero, set = &kernels](const LayerShape& part, int threads) {
      return GemmPlan(part, layout, *set, zero, threads);
    };
    step = layer_step(shape, binding.threads, make_plan, layer);
  }
  step.integer = input.has_value();
  return step;
}

}  // namespace bitfold
