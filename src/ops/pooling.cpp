// The pools, and their bitfold.* forms on channels-last floats or bytes. In those, a pool with no
// kernel_shape is global.
#include <algorithm>

#include "ops/families.h"
#include "ops/fusion.h"
#include "ops/plain_pooling.h"
#include "ops/window.h"

namespace bitfold {
namespace {

Dims pool_dims(const Site& site, bool channels_last, bool global) {
  ImageDims image = ImageDims::of(site.dims(0), channels_last);
  image.spatial =
      global ? Dims(image.spatial.size(), 1)
             : window_output(site.node, image.spatial, site.node.get<Shape>("kernel_shape"));
  return image.in_order(channels_last);
}

template <bool kGlobal, bool kMax>
std::vector<ValueType> infer_pool(const Site& site) {
  if (site.dtype(0) != DType::kFloat32 &&
      !(kMax && (site.dtype(0) == DType::kUint8 || site.dtype(0) == DType::kInt8))) {
    bad_input("{} values are not supported", name_of(site.dtype(0)));
  }
  std::vector<ValueType> types{{site.dtype(0), pool_dims(site, false, kGlobal)}};
  if (kMax && !kGlobal) types.push_back({DType::kInt64, types[0].dims});
  if (kGlobal && site.node.has("kernel_shape")) bad_input("a global pool has no kernel_shape");
  return types;
}

template <bool kMax>
std::vector<ValueType> infer_fused_pool(const Site& site) {
  return {{kMax ? site.dtype(0) : Fusion::of(site.node).output_dtype(),
           pool_dims(site, true, !site.node.has("kernel_shape"))}};
}

/// `common` has all that does not depend on the window or the call.
Step pool_step(void (*kernel)(const PoolCall&), const PoolCall& common, const Window& window,
               int64_t images, int threads) {
  constexpr int64_t kPartElements = int64_t{64} << 10;
  constexpr int64_t kChannelBlock = 64;
  const int64_t row_elements = window.y.stride * window.x.input * window.channels;
  const WindowParts parts(window, images, kPartElements / row_elements, kChannelBlock, threads);
  const auto run = [=](const Call& call) {
    call.pool.for_each(parts.count(), [&](int64_t index, int) {
      PoolCall part = common;
      part.window = &window;
      part.part = parts[index];
      part.input = call.inputs[0];
      part.output = call.outputs[0];
      kernel(part);
    });
  };
  const auto slice = [=](const WindowAxis& y) {
    return pool_step(kernel, common, {y, window.x, window.channels}, 1, 1);
  };
  const auto elements = static_cast<double>(images * window.y.output * row_elements);
  return {.run = run,
          .slicing =
              RowSlicing{.images = images, .y = window.y, .cycles = elements / 16, .slice = slice}};
}

/// Pools each plane of a volume, and then across the planes.
Step volume_pool_step(void (*kernel)(const PoolCall&), const PoolCall& common, Storage between,
                      std::span<const WindowAxis> axes, const ImageDims& image, int threads) {
  const PoolCall within{.input_storage = common.input_storage,
                        .output_storage = between,
                        .count_padding = common.count_padding,
                        .input_zero = common.input_zero,
                        .scale = 1};
  PoolCall across = common;
  across.input_storage = between;
  const int64_t channels = image.channels.value();
  const int64_t planes = image.batch.value() * axes[0].input;
  const int64_t plane = axes[1].output * axes[2].output * channels;
  const auto run = [first =
                        pool_step(kernel, within, {axes[1], axes[2], channels}, planes, threads),
                    second = pool_step(kernel, across, {axes[0], {}, plane}, image.batch.value(),
                                       threads)](const Call& call) {
    void* pooled = call.scratch;
    first.run({call.inputs, {&pooled, 1}, nullptr, call.pool});
    second.run({{&pooled, 1}, call.outputs, nullptr, call.pool});
  };
  return {.run = run, .scratch_bytes = planes * plane * (between == Storage::kBytes ? 1 : 4)};
}

template <bool kMax>
Step bind_fused_pool(const Binding& binding) {
  const ImageDims image = ImageDims::of(binding.dims(0), true);
  const auto size = binding.node.get<Shape>("kernel_shape", image.spatial_shape());
  const Fusion fusion = Fusion::of(binding.node);
  const QuantParams input = fusion.input.value_or(QuantParams{});
  const QuantParams output = fusion.output.value_or(QuantParams{});
  const bool integer = binding.dtype(0) == DType::kUint8;
  const PoolCall common{.input_storage = integer ? Storage::kBytes : Storage::kFloats,
                        .output_storage = fusion.output ? Storage::kBytes : Storage::kFloats,
                        .count_padding = binding.node.get<int64_t>("count_include_pad", 0) != 0,
                        .input_zero = input.zero_point,
                        .scale = input.scale / output.scale,
                        .zero_point = output.zero_point,
                        .high = fusion.limits().high};
  const auto kernel = kMax ? binding.kernels.max_pool : binding.kernels.average_pool;
  Step step = size.size() == 3
                  ? volume_pool_step(kernel, common, kMax ? common.input_storage : Storage::kFloats,
                                     window_axes(binding.node, image, size), image, binding.threads)
                  : pool_step(kernel, common, resolve_window(binding.node, image, size),
                              image.batch.value(), binding.threads);
  step.kernel = fmt::format("{} pool {}", kMax ? "max" : "average", integer ? "int8" : "float");
  step.integer = integer;
  return step;
}

}  // namespace

std::span<const Operator> pooling_operators() {
  static constexpr Operator kOperators[] = {
      {"AveragePool", infer_pool<false, false>, nullptr},
      {"GlobalAveragePool", infer_pool<true, false>, nullptr},
      {"GlobalLpPool", infer_pool<true, false>, bind_lp_pool},
      {"GlobalMaxPool", infer_pool<true, true>, nullptr},
      {"LpPool", infer_pool<false, false>, bind_lp_pool},
      {"MaxPool", infer_pool<false, true>, bind_max_pool_with_indices},
      {"MaxUnpool", infer_max_unpool, bind_max_unpool},
      {"bitfold.AveragePool", infer_fused_pool<false>, bind_fused_pool<false>},
      {"bitfold.MaxPool", infer_fused_pool<true>, bind_fused_pool<true>},
  };
  return kOperators;
}

}  // namespace bitfold
