#include "ops/transposed_window.h"

#include <algorithm>

#include "ops/window.h"

namespace bitfold {
namespace {

/// How much `output_shape`, which may also list the batch and the channels, exceeds `input *
/// stride`.
int64_t stated_excess(const Node& node, const Dims& spatial, size_t axis, int64_t stride) {
  const auto& sizes = node.get<Shape>("output_shape");
  if (sizes.size() != spatial.size() && sizes.size() != spatial.size() + 2) {
    bad_input("output_shape {} does not fit a {}-D image", shape_text(sizes), spatial.size());
  }
  if (!spatial[axis].is_number()) bad_input("output_shape needs an input of fixed size; give pads");
  return element_count(Shape{sizes[sizes.size() - spatial.size() + axis]}) -
         element_count(Shape{spatial[axis].value(), stride});
}

}  // namespace

std::vector<TransposedAxis> transposed_axes(const Node& node, const Dims& spatial,
                                            std::span<const int64_t> kernel) {
  const auto mode = node.get<std::string>("auto_pad", "NOTSET");
  const Shape extra = window_numbers(node, "output_padding", kernel.size(), 0);
  std::vector<TransposedAxis> axes;
  for (size_t i = 0; i < kernel.size(); ++i) {
    WindowAxis axis = declared_axis(node, kernel, i);
    if (mode == "VALID") axis.pad_before = axis.pad_after = 0;
    const int64_t unpadded = input_span(axis, 1) - axis.stride + extra[i];
    int64_t excess = unpadded - axis.pad_before - axis.pad_after;
    if (node.has("output_shape") || mode.starts_with("SAME")) {
      excess = node.has("output_shape") ? stated_excess(node, spatial, i, axis.stride) : 0;
      const int64_t total = std::max<int64_t>(unpadded - excess, 0);
      axis.pad_before = (mode == "SAME_UPPER" ? total : total + 1) / 2;
    }
    axes.push_back({axis.kernel, axis.stride, axis.dilation, axis.pad_before, excess});
  }
  return axes;
}

}  // namespace bitfold
