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

/// A whole that is cut along an axis, as rows in which each part has one stretch.
class AxisParts {
 public:
  AxisParts(const Binding& binding, const ValueType& whole, int64_t axis,
            const std::vector<Shape>& shapes)
      : copy_(binding.kernels.copy_rows), rows_(around_axis(whole.shape(), axis).outer) {
    for (const Shape& shape : shapes) {
      widths_.push_back(element_count(shape) / rows_ * addressable_bytes(whole.dtype));
      width_ += widths_.back();
    }
  }

  /// Copies from the call's inputs to its output, or from its first input to its outputs.
  void copy(const Call& call, bool joining) const {
    constexpr int64_t kTaskBytes = int64_t{32} << 10;
    const int64_t task_rows = ceil_div(kTaskBytes, width_);
    const int64_t row_tasks = ceil_div(width_, kTaskBytes);
    call.pool.for_each(ceil_div(rows_, task_rows) * row_tasks, [&](int64_t task, int /*thread*/) {
      const int64_t row = task / row_tasks * task_rows;
      const int64_t rows = std::min(task_rows, rows_ - row);
      const int64_t left = task % row_tasks * kTaskBytes;
      int64_t start = 0;
      for (size_t i = 0; i < widths_.size(); start += widths_[i++]) {
        const int64_t first = std::max(left, start);
        const int64_t count = std::min(left + kTaskBytes, start + widths_[i]) - first;
        if (count <= 0) continue;
        const int64_t in_whole = row * width_ + first;
        const int64_t in_part = row * widths_[i] + first - start;
        if (joining) {
          copy_(call.input<uint8_t>(i) + in_part, widths_[i], call.output<uint8_t>() + in_whole,
                width_, rows, count);
        } else {
          copy_(call.input<uint8_t>(0) + in_whole, width_, call.output<uint8_t>(i) + in_part,
                widths_[i], rows, count);
        }
      }
    });
  }

 private:
  decltype(KernelSet::copy_rows) copy_;
  int64_t rows_;
  /// In bytes.
  Shape widths_;
  int64_t width_ = 0;
};

Step bind_concat(const Binding& binding) {
  if (binding.inputs.size() == 1) return {};
  std::vector<Shape> shapes;
  for (size_t i = 0; i < binding.inputs.size(); ++i) shapes.push_back(binding.shape(i));
  const AxisParts parts(binding, binding.outputs[0], binding.node.get<int64_t>("axis"), shapes);
  return {[parts](const Call& call) { parts.copy(call, true); }};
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
  const AxisParts parts(binding, binding.type(0), binding.node.get<int64_t>("axis", 0), shapes);
  return {[parts](const Call& call) { parts.copy(call, false); }};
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
