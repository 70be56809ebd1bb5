// Concat and its inverse, Split.
#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_concat(const Site& site) {
  Dims dims = site.dims(0);
  const size_t axis = resolve_axis(site.node.get<int64_t>("axis"), std::ssize(dims));
  for (size_t input = 1; input < site.inputs.size(); ++input) {
    expect_type_of_first(site, input);
    const Dims& part = site.dims(input);
    const auto reject = [&] {
      bad_input("cannot join {} and {} along axis {}", dims_text(dims), dims_text(part), axis);
    };
    if (part.size() != dims.size()) reject();
    for (size_t i = 0; i < dims.size(); ++i) {
      if (i == axis) continue;
      if (conflict(dims[i], part[i])) reject();
      if (dims[i].is_unknown() || part[i].is_number()) dims[i] = part[i];
    }
    dims[axis] = dims[axis] + part[axis];
  }
  ValueType joined{site.dtype(0), std::move(dims)};
  if (joined.can_have_elements()) {
    // The known entries of a shape are of use even where others come at run time.
    Dims& elements = joined.elements.emplace();
    for (size_t input = 0; input < site.inputs.size(); ++input) {
      const Dims part = list_entries(site, input).value_or(Dims());
      elements.insert(elements.end(), part.begin(), part.end());
    }
  }
  return {joined};
}

/// One of the parts of a whole that is cut along an axis.
struct AxisPart {
  size_t index;
  /// Where it starts in the whole, in bytes.
  int64_t offset;
  StridedLoop loop;
};

/// The parts that are not empty, each with the loop that copies it into the whole, or out of it.
std::vector<AxisPart> parts_along(int64_t axis, const ValueType& whole,
                                  const std::vector<Shape>& shapes, bool into_whole) {
  const Shape whole_strides = dense_strides(whole.shape());
  axis = resolve_axis(axis, std::ssize(whole_strides));
  std::vector<AxisPart> parts;
  int64_t offset = 0;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (element_count(shapes[i]) == 0) continue;
    const Shape strides = dense_strides(shapes[i]);
    parts.push_back({i, offset,
                     into_whole ? StridedLoop(shapes[i], strides, whole_strides)
                                : StridedLoop(shapes[i], whole_strides, strides)});
    offset += shapes[i][axis] * whole_strides[axis] * addressable_bytes(whole.dtype);
  }
  return parts;
}

Step bind_concat(const Binding& binding) {
  if (binding.inputs.size() == 1) return {};
  std::vector<Shape> shapes;
  for (size_t i = 0; i < binding.inputs.size(); ++i) shapes.push_back(binding.shape(i));
  return {[parts = parts_along(binding.node.get<int64_t>("axis"), binding.outputs[0], shapes, true),
           bytes = addressable_bytes(binding.dtype(0))](const Call& call) {
    for (const AxisPart& part : parts) {
      copy_strided(part.loop, bytes, call.inputs[part.index],
                   call.output<std::byte>() + part.offset, call.pool);
    }
  }};
}

Dims stated_split_sizes(const Site& site, const Dim& whole, int64_t count) {
  Dims sizes = list_entries(site, 1).value_or(Dims(count));
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  if (std::ssize(sizes) != count || conflict(total, whole)) {
    bad_input("cannot split {} into {} outputs of sizes {}", whole.text(), count, dims_text(sizes));
  }
  return sizes;
}

/// If they cannot all be equal, the last is the smaller one.
Dims equal_split_sizes(const Site& site, const Dim& whole, int64_t count) {
  if (const auto stated = site.node.get<int64_t>("num_outputs", count); stated != count) {
    bad_input("'num_outputs' is {}, but there are {} outputs", stated, count);
  }
  if (!whole.is_number()) return Dims(count, whole / count);
  const int64_t size = ceil_div(whole.value(), count);
  Dims sizes(count, size);
  sizes.back() = whole.value() - size * (count - 1);
  if (sizes.back().value() < 0) bad_input("cannot split {} into {} parts", whole.value(), count);
  return sizes;
}

std::vector<ValueType> infer_split(const Site& site) {
  const std::vector<std::string>& names = site.node.outputs;
  if (names.empty() || std::find(names.begin(), names.end(), "") != names.end()) {
    bad_input("each output needs a name");
  }
  Dims dims = site.dims(0);
  Dim& size = dims[resolve_axis(site.node.get<int64_t>("axis", 0), std::ssize(dims))];
  std::vector<ValueType> outputs;
  for (const Dim& part : site.has(1) ? stated_split_sizes(site, size, std::ssize(names))
                                     : equal_split_sizes(site, size, std::ssize(names))) {
    size = part;
    outputs.push_back({site.dtype(0), dims});
  }
  return outputs;
}

Step bind_split(const Binding& binding) {
  std::vector<Shape> shapes;
  for (const ValueType& output : binding.outputs) shapes.push_back(output.shape());
  return {
      [parts = parts_along(binding.node.get<int64_t>("axis", 0), binding.type(0), shapes, false),
       bytes = addressable_bytes(binding.dtype(0))](const Call& call) {
        for (const AxisPart& part : parts) {
          copy_strided(part.loop, bytes, call.input<std::byte>(0) + part.offset,
                       call.outputs[part.index], call.pool);
        }
      }};
}

}  // namespace

std::span<const Operator> concat_operators() {
  static constexpr std::array kOperators{
      Operator{"Concat", infer_concat, bind_concat},
      Operator{"Split", infer_split, bind_split},
  };
  return kOperators;
}

}  // namespace bitfold
