// From a tensor to its shape, and from a shape to a tensor: Shape, ConstantOfShape and Expand.
#include <algorithm>
#include <array>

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

Step bind_expand(const Binding& binding) {
  const StridedLoop loop = expansion_loop(binding.shape(0), binding.output_shape());
  if (loop.size() == element_count(binding.shape(0))) return {};
  return {[loop, bytes = addressable_bytes(binding.dtype(0))](const Call& call) {
    copy_strided(loop, bytes, call.inputs[0], call.outputs[0], call.pool);
  }};
}

}  // namespace

std::span<const Operator> shape_operators() {
  static constexpr std::array kOperators{
      Operator{"Shape", infer_shape_of, bind_shape_of},
      Operator{"ConstantOfShape", infer_constant_of_shape, bind_constant_of_shape},
      Operator{"Expand", infer_expand, bind_expand},
  };
  return kOperators;
}

}  // namespace bitfold
