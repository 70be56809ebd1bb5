#include "ops/linear/layout.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace bitfold {

LayerShape LayerShape::of_product(int64_t rows, int64_t depth, int64_t columns) {
  return {.window = {.y = {.input = rows, .output = rows}, .channels = depth}, .outputs = columns};
}

PanelLayout::PanelLayout(const LayerShape& shape, const GemmKernel& kernel)
    : kernel(kernel),
      groups(shape.groups),
      group_outputs(shape.group_outputs()),
      run_taps(groups == 1 && shape.window.x.dilation == 1 ? shape.window.x.kernel : 1),
      run_length(round_up(run_taps * shape.group_inputs(), kernel.group)),
      depth(shape.taps() / run_taps * run_length),
      group_columns(round_up(group_outputs, kernel.lanes)) {
  // Every tile reads the whole panel, so it has to stay in the L2 cache beside the next one.
  constexpr int64_t kPanelBytes = int64_t{384} << 10;
  const int64_t vector_bytes = depth * kernel.lanes * kernel.weight_bytes;
  const int64_t widest = std::clamp<int64_t>(kPanelBytes / vector_bytes, 2, kernel.vectors);
  const int64_t vectors = group_columns / kernel.lanes;
  width = ceil_div(vectors, ceil_div(vectors, widest)) * kernel.lanes;
  group_panels = ceil_div(group_columns, width);
}

PanelLayout::Panel PanelLayout::panel(int64_t index) const {
  const int64_t group = index / group_panels;
  const int64_t first = index % group_panels * width;
  const int64_t columns = std::min(width, group_outputs - first);
  const int64_t first_column = group * group_columns + first;
  const int64_t column_bytes = depth * kernel.weight_bytes;
  return {group,   group * group_outputs + first, first_column,
          columns, first_column * column_bytes,   round_up(columns, kernel.lanes) * column_bytes};
}

}  // namespace bitfold
