#include "ops/plain_pooling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/strided.h"
#include "ops/window.h"

namespace bitfold {
namespace {

/// The windows over each channel of each image, always with three axes.
class PlaneWindows {
 public:
  explicit PlaneWindows(const Binding& binding) {
    const ImageDims image = ImageDims::of(binding.dims(0), false);
    planes_ = image.batch.value() * image.channels.value();
    const Node node = binding.node.op.starts_with("Global") ? Node{} : binding.node;
    const auto kernel = node.get<Shape>("kernel_shape", image.spatial_shape());
    std::ranges::copy(window_axes(node, image, kernel), axes_.begin());
  }

  /// Calls `body(output)` for each element of the output.
  template <class Body>
  void for_outputs(ThreadPool& pool, const Body& body) const {
    const int64_t count = planes_ * axes_[0].output * axes_[1].output * axes_[2].output;
    pool.for_ranges(count, kTaskElements / 16, [&](int64_t begin, int64_t end) {
      for (int64_t output = begin; output < end; ++output) body(output);
    });
  }

  /// Calls `body(input)` for each element of the image under an output's window.
  template <class Body>
  void for_taps(int64_t output, const Body& body) const {
    std::array<int64_t, 3> first{};
    std::array<int64_t, 3> end{};
    for (size_t i = 3; i-- > 0; output /= axes_[i].output) {
      const WindowAxis& axis = axes_[i];
      first[i] = tap_position(axis, output % axis.output, 0);
      end[i] = std::min(first[i] + input_span(axis, 1), axis.input);
      if (first[i] < 0) first[i] += round_up(-first[i], axis.dilation);
    }
    for (int64_t z = first[0]; z < end[0]; z += axes_[0].dilation) {
      for (int64_t y = first[1]; y < end[1]; y += axes_[1].dilation) {
        const int64_t row = ((output * axes_[0].input + z) * axes_[1].input + y) * axes_[2].input;
        for (int64_t x = first[2]; x < end[2]; x += axes_[2].dilation) body(row + x);
      }
    }
  }

  /// The index that an input would have if the spatial axes were in reverse order.
  int64_t column_major(int64_t input) const {
    int64_t place = 0;
    int64_t size = 1;
    for (size_t i = 3; i-- > 0; input /= axes_[i].input) {
      place = place * axes_[i].input + input % axes_[i].input;
      size *= axes_[i].input;
    }
    return input * size + place;
  }

 private:
  int64_t planes_;
  std::array<WindowAxis, 3> axes_;
};

template <class T>
Step indexed_max_step(const Binding& binding) {
  const bool reversed = binding.node.get<int64_t>("storage_order", 0) != 0;
  const bool indexed = binding.outputs.size() > 1;
  return {[windows = PlaneWindows(binding), reversed, indexed](const Call& call) {
    const T* x = call.input<T>(0);
    windows.for_outputs(call.pool, [&](int64_t output) {
      int64_t best = -1;
      windows.for_taps(output, [&](int64_t at) { best = best < 0 || x[at] > x[best] ? at : best; });
      call.output<T>()[output] = best < 0 ? std::numeric_limits<T>::lowest() : x[best];
      if (!indexed) return;
      call.output<int64_t>(1)[output] = reversed && best >= 0 ? windows.column_major(best) : best;
    });
  }};
}

/// The shape of the pool's input, as far as the attributes tell.
Dims unpooled_dims(const Site& site) {
  Dims dims = site.dims(0);
  const auto& kernel = site.node.get<Shape>("kernel_shape");
  if (kernel.size() + 2 != dims.size()) {
    bad_input("kernel_shape {} does not fit {}", shape_text(kernel), dims_text(site.dims(0)));
  }
  for (size_t i = 0; i < kernel.size(); ++i) {
    const WindowAxis axis = declared_axis(site.node, kernel, i);
    dims[i + 2] =
        dims[i + 2] * axis.stride + (axis.kernel - axis.stride - axis.pad_before - axis.pad_after);
  }
  return dims;
}

}  // namespace

Step bind_max_pool_with_indices(const Binding& binding) {
  if (binding.dtype(0) == DType::kFloat32) return indexed_max_step<float>(binding);
  return binding.dtype(0) == DType::kInt8 ? indexed_max_step<int8_t>(binding)
                                          : indexed_max_step<uint8_t>(binding);
}

Step bind_lp_pool(const Binding& binding) {
  const auto power = static_cast<double>(binding.node.get<int64_t>("p", 2));
  if (power < 1) bad_input("'p' is {}, but must be at least 1", power);
  return {[windows = PlaneWindows(binding), power](const Call& call) {
    windows.for_outputs(call.pool, [&](int64_t output) {
      double sum = 0;
      windows.for_taps(output, [&](int64_t at) {
        const double size = std::abs(call.input<float>(0)[at]);
        sum += power == 2 ? size * size : std::pow(size, power);
      });
      call.output<float>()[output] = static_cast<float>(std::pow(sum, 1 / power));
    });
  }};
}

std::vector<ValueType> infer_max_unpool(const Site& site) {
  expect_float_first(site);
  if (site.dtype(1) != DType::kInt64 ||
      !std::ranges::equal(site.dims(0), site.dims(1), std::not_fn(conflict))) {
    bad_input("its indices must be int64 of {}", dims_text(site.dims(0)));
  }
  const Dims dims = unpooled_dims(site);
  if (!site.has(2)) return {{DType::kFloat32, dims}};
  const Dims stated = list_entries(site, 2).value_or(Dims(dims.size()));
  if (stated.size() != dims.size()) bad_input("output_shape must have {} sizes", dims.size());
  return {{DType::kFloat32, stated}};
}

/// As in ONNX Runtime, the indices count through the output as it is, whatever sets its shape.
Step bind_max_unpool(const Binding& binding) {
  return {[count = element_count(binding.shape(0)),
           size = element_count(binding.output_shape())](const Call& call) {
    std::fill_n(call.output<float>(), size, 0.0F);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = call.input<int64_t>(1)[i];
      if (index < 0 || index >= size) bad_input("index {} is outside {} outputs", index, size);
      call.output<float>()[index] = call.input<float>(0)[i];
    }
  }};
}

}  // namespace bitfold
