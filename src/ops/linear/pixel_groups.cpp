#include "ops/linear/pixel_groups.h"

#include "ops/layer_weights.h"
#include "ops/linear/layer.h"
#include "ops/linear/winograd_choice.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

/// The last group of a row may reach past its end.
LayerShape in_groups_of(LayerShape shape, int64_t pixels) {
  WindowAxis& x = shape.window.x;
  x.kernel += (pixels - 1) * x.stride;
  x.stride *= pixels;
  x.output = ceil_div(x.output, pixels);
  x.pad_after = std::max<int64_t>(0, (x.output - 1) * x.stride + x.kernel - x.pad_before - x.input);
  shape.outputs *= pixels;
  return shape;
}

int64_t best_group(const Binding& binding, const LayerShape& shape, const GemmKernel& kernel) {
  // In steps of one vector: loading an input, and finishing a result.
  constexpr double kLoad = 0.4;
  constexpr double kFinish = 8;
  constexpr double kWorthwhile = 0.8;
  constexpr double kTrimming = 1.15;
  const auto cost = [&](const LayerShape& layer) {
    const auto steps =
        static_cast<double>(layer.window.y.kernel *
                            ceil_div(layer.window.x.kernel * layer.window.channels, kernel.group));
    return static_cast<double>(layer.window.x.output) * (steps + kFinish) *
           (static_cast<double>(ceil_div(layer.outputs, kernel.lanes)) + kLoad);
  };
  int64_t best = 1;
  double least = cost(shape) * kWorthwhile;
  for (int64_t pixels = 2; pixels * shape.outputs <= kernel.lanes * kernel.vectors; ++pixels) {
    const bool divides = shape.window.x.output % pixels == 0;
    if (!divides && binding.has(kLayerResidual)) continue;
    const double time = cost(in_groups_of(shape, pixels)) * (divides ? 1 : kTrimming);
    if (time < least) {
      best = pixels;
      least = time;
    }
  }
  return best;
}

/// `values` holds the weights of one pixel, with the window's x as the last axis.
Tensor shifted_copies(const Tensor& values, const WindowAxis& x, int64_t pixels) {
  Shape shape = values.shape();
  shape[0] *= pixels;
  shape.back() += (pixels - 1) * x.stride;
  Tensor copies = Tensor::zeros(values.dtype(), shape);
  const int64_t bytes = addressable_bytes(values.dtype());
  const int64_t lines = values.size() / x.kernel;
  for (int64_t line = 0; line < pixels * lines; ++line) {
    std::copy_n(values.data() + line % lines * x.kernel * bytes, x.kernel * bytes,
                copies.data() + (line * shape.back() + line / lines * x.stride) * bytes);
  }
  return copies;
}

/// The node and the constants of the layer that makes a group of pixels.
struct GroupLayer {
  GroupLayer(const Binding& binding, const WindowAxis& x, int64_t pixels) : node(binding.node) {
    const auto repeated = [&](const Tensor& values) {
      return shifted_copies(values.reshaped({values.size(), 1}), {.stride = 0}, pixels)
          .reshaped({values.size() * pixels});
    };
    for (const LayerInput input : {kLayerBias, kLayerGains, kLayerSlopes}) {
      if (binding.has(input)) constants[input] = repeated(binding.constant(input));
    }
    const EncodedWeights weights = layer_weights(binding, 0);
    if (binding.dtype(kLayerInput) != DType::kUint8) {
      constants[kLayerWeights] = shifted_copies(decode_weights(weights), x, pixels);
      node.attributes.erase("weight_shape");
      return;
    }
    const Tensor codes = shifted_copies(integer_codes(weights), x, pixels);
    constants[kLayerWeights] = pack_labels(codes, 8);
    constants[kLayerTable] = linear_table(8);
    constants[kLayerScales] = repeated(Tensor::vector(channel_scales(weights)));
    node.attributes["weight_shape"] = codes.shape();
    node.attributes["weight_bits"] = int64_t{8};
    node.attributes["weight_group_size"] = int64_t{0};
  }

  Node node;
  std::map<LayerInput, Tensor> constants;
  std::unique_ptr<NodeCache> cache = std::make_unique<NodeCache>();
};

/// Lets `step` write its longer rows to scratch memory, and keeps what belongs to the output.
Step with_trimmed_rows(Step step, int64_t rows, int64_t made_bytes, int64_t kept_bytes) {
  const int64_t offset = round_up(rows * made_bytes, 64);
  step.scratch_bytes += offset;
  step.slicing.reset();
  step.run =
      [=, run = std::move(step.run),
       loop = StridedLoop({rows, kept_bytes}, {made_bytes, 1}, {kept_bytes, 1})](const Call& call) {
        void* const made = call.scratch;
        run({call.inputs, {&made, 1}, call.scratch + offset, call.pool});
        copy_strided(loop, 1, made, call.outputs[0], call.pool);
      };
  return step;
}

}  // namespace

Step bind_in_pixel_groups(const Binding& binding, const LayerShape& shape) {
  const bool is_integer = binding.dtype(kLayerInput) == DType::kUint8;
  const GemmKernel& kernel = is_integer ? binding.kernels.int8_gemm : binding.kernels.float_gemm;
  const WindowAxis& x = shape.window.x;
  const bool can_group =
      !binding.node.has(kWinogradKey) && shape.groups == 1 && shape.outputs < kernel.lanes &&
      shape.macs() > 0 && x.dilation == 1 && x.stride < x.kernel &&
      (!is_integer || integer_fit(layer_weights(binding, 0)) == IntegerFit::kDirect);
  const int64_t pixels = can_group ? best_group(binding, shape, kernel) : 1;
  if (pixels == 1) return bind_layer(binding, shape, 0);

  const auto layer = binding.cache.get<GroupLayer>(fmt::format("groups of {}", pixels),
                                                   [&] { return GroupLayer(binding, x, pixels); });
  const LayerShape grouped = in_groups_of(shape, pixels);
  const int64_t rows = shape.images * shape.window.y.output;
  const DType dtype = binding.outputs[0].dtype;
  const ValueType output = ValueType::of(dtype, {rows, grouped.window.x.output, grouped.outputs});
  std::vector<Operand> operands(binding.inputs.begin(), binding.inputs.end());
  operands.resize(kLayerInputs);
  operands[kLayerMultipliers] = operands[kLayerZeros] = {};
  if (binding.has(kLayerResidual)) operands[kLayerResidual].type.dims = output.dims;
  for (const auto& [input, value] : layer->constants)
    operands[input] = {ValueType::of(value), &value};

  Step step = bind_layer(
      {{layer->node, operands}, {&output, 1}, binding.kernels, binding.threads, *layer->cache},
      grouped, 0);
  step.kernel += fmt::format(", {} pixels", pixels);
  step.macs = shape.macs();
  if (x.output % pixels == 0) return step;
  const int64_t pixel_bytes = shape.outputs * addressable_bytes(dtype);
  return with_trimmed_rows(std::move(step), rows, round_up(x.output, pixels) * pixel_bytes,
                           x.output * pixel_bytes);
}

}  // namespace bitfold
