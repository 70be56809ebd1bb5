// From a tensor to its shape, and from a shape to a tensor: Shape, Size, ConstantOfShape, Expand,
// Tile and Range.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/convert.h"
#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"

namespace bitfold {
namespace {

Dims selected_sizes(const Site& site) {
  const Dims& dims = site.dims(0);
  const int64_t rank = std::ssize(dims);
  const auto position = [&](std::string_view attribute, int64_t fallback) {
    const auto axis = site.node.get<int64_t>(attribute, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position("start", 0);
  return {dims.begin() + start, dims.begin() + std::max(start, position("end", rank))};
}

std::vector<ValueType> infer_shape_of(const Site& site) {
  const Dims sizes = selected_sizes(site);
  return {{DType::kInt64, Dims{std::ssize(sizes)}, sizes}};
}

Step bind_shape_of(const Binding& binding) {
  return {[sizes = ValueType{.dims = selected_sizes(binding)}.shape()](const Call& call) {
    std::copy(sizes.begin(), sizes.end(), call.output<int64_t>());
  }};
}

std::vector<ValueType> infer_size(const Site& site) {
  return {{DType::kInt64, Dims{}, Dims{product_of(site.dims(0))}}};
}

Step bind_size(const Binding& binding) {
  return {[size = element_count(binding.shape(0))](const Call& call) {
    *call.output<int64_t>() = size;
  }};
}

/// Absent unless the start, the limit and the step are all constants.
std::optional<int64_t> range_length(const Site& site) {
  constexpr double kLongest = 0x1p48;
  std::array<double, 3> values{};
  for (size_t i = 0; i < values.size(); ++i) {
    if (site.inputs[i].constant == nullptr) return std::nullopt;
    values[i] = site.constant(i).to_vector<double>()[0];
  }
  const double length = std::ceil((values[1] - values[0]) / values[2]);
  if (values[2] == 0 || !(length < kLongest)) {
    bad_input("steps of {} do not lead from {} to {}", values[2], values[0], values[1]);
  }
  return static_cast<int64_t>(std::max(length, 0.0));
}

std::vector<ValueType> infer_range(const Site& site) {
  const ValueType& start = site.type(0);
  const ValueType& limit = site.type(1);
  const ValueType& step = site.type(2);
  for (size_t i = 0; i < 3; ++i) expect_scalar_like_first(site, i);
  if (const std::optional<int64_t> length = range_length(site))
    return {{start.dtype, Dims{*length}}};
  // The positions along an axis, as many as its symbol says.
  const bool counts_up = start.elements == Dims{0} && step.elements == Dims{1} && limit.elements &&
                         !limit.elements->at(0).is_number();
  return {{start.dtype, counts_up ? limit.elements : Dims(1)}};
}

template <class T>
Step range_step(const Binding& binding) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto start = static_cast<Sum>(binding.constant(0).to_vector<T>()[0]);
  const auto step = static_cast<Sum>(binding.constant(2).to_vector<T>()[0]);
  const DType dtype = binding.dtype(0);
  return {
      [=, count = binding.output_shape()[0], bytes = addressable_bytes(dtype)](const Call& call) {
        for (int64_t i = 0; i < count; ++i) {
          const auto value = static_cast<T>(start + static_cast<Sum>(i) * step);
          convert(kDTypeOf<T>, &value, dtype, call.output<std::byte>() + i * bytes, 1);
        }
      }};
}

Step bind_range(const Binding& binding) {
  return binding.dtype(0) == DType::kFloat32 ? range_step<double>(binding)
                                             : range_step<int64_t>(binding);
}

Tensor fill_value_of(const Node& node) {
  Tensor value = node.get<Tensor>("value", Tensor::scalar(0.0F));
  if (value.size() != 1) bad_input("'value' has {} elements, not one", value.size());
  return value;
}

std::vector<ValueType> infer_constant_of_shape(const Site& site) {
  const Tensor value = fill_value_of(site.node);
  ValueType type{value.dtype(), list_entries(site, 0)};
  if (type.can_have_elements()) {
    type.elements = Dims(element_count(type.shape()), value.to_vector<int64_t>()[0]);
  }
  return {type};
}

Step bind_constant_of_shape(const Binding& binding) {
  const Tensor value = fill_value_of(binding.node);
  const int bytes = addressable_bytes(value.dtype());
  return {[=, count = element_count(binding.output_shape())](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      fill_elements(call.output<std::byte>() + begin * bytes, end - begin, value.data(), bytes);
    });
  }};
}

std::vector<ValueType> infer_expand(const Site& site) {
  const std::optional<Dims> wanted = list_entries(site, 1);
  if (!wanted) return {{site.dtype(0)}};
  return {{site.dtype(0), broadcast_dims(site.dims(0), *wanted)}};
}

Step expanding_step(const Binding& binding, const Shape& from, const Shape& to) {
  const StridedLoop loop = expansion_loop(from, to);
  if (loop.size() == element_count(from)) return {};
  return {[loop, bytes = addressable_bytes(binding.dtype(0))](const Call& call) {
    copy_strided(loop, bytes, call.inputs[0], call.outputs[0], call.pool);
  }};
}

Step bind_expand(const Binding& binding) {
  return expanding_step(binding, binding.shape(0), binding.output_shape());
}

std::vector<ValueType> infer_tile(const Site& site) {
  Dims dims = site.dims(0);
  const Dims repeats = list_entries(site, 1).value_or(Dims(dims.size()));
  if (repeats.size() != dims.size()) {
    bad_input("repeats {} do not fit shape {}", dims_text(repeats), dims_text(dims));
  }
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = dims[i] * repeats[i];
  return {{site.dtype(0), std::move(dims)}};
}

/// An expansion, with an axis of repeats before each of the input's.
Step bind_tile(const Binding& binding) {
  const Shape shape = binding.shape(0);
  Shape from;
  Shape to;
  for (size_t i = 0; i < shape.size(); ++i) {
    from.insert(from.end(), {1, shape[i]});
    to.insert(to.end(), {binding.output_shape()[i] / shape[i], shape[i]});
  }
  return expanding_step(binding, from, to);
}

}  // namespace

std::span<const Operator> shape_operators() {
  static constexpr std::array kOperators{
      Operator{"Shape", infer_shape_of, bind_shape_of},
      Operator{"Size", infer_size, bind_size},
      Operator{"Range", infer_range, bind_range},
      Operator{"ConstantOfShape", infer_constant_of_shape, bind_constant_of_shape},
      Operator{"Tile", infer_tile, bind_tile},
      Operator{"Expand", infer_expand, bind_expand},
  };
  return kOperators;
}

}  // namespace bitfold
