#include "data/batching.h"

#include <algorithm>

namespace bitfold {

std::optional<int64_t> fixed_batch(const Port& input) {
  const std::optional<Dims>& dims = input.type.dims;
  if (!dims || dims->empty() || !dims->front().is_number()) return std::nullopt;
  if (dims->front().value() < 1) bad_input("{}, which holds no samples", describe_input(input));
  return dims->front().value();
}

int64_t comfortable_batch(int64_t sample_elements) {
  constexpr int64_t kBatchElements = int64_t{4} * 3 * 224 * 224;
  return std::clamp<int64_t>(kBatchElements / std::max<int64_t>(sample_elements, 1), 1, 64);
}

void repeat_last_row(Tensor& batch, int64_t count) {
  const Tensor last = batch.rows(count - 1, count);
  for (int64_t row = count; row < batch.shape()[0]; ++row) {
    std::copy_n(last.data(), last.bytes(), batch.rows(row, row + 1).data());
  }
}

Shape settled_shape(const Dims& dims, int64_t open) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.is_number() ? dim.value() : open);
  return shape;
}

Shape shape_for(const Dims& dims, int64_t count) {
  Shape shape = settled_shape(dims, 1);
  const int64_t others = std::max<int64_t>(element_count(shape), 1);
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (dims[axis].is_number()) continue;
    shape[axis] = std::max<int64_t>(count / others, 1);
    break;
  }
  return shape;
}

std::string quoted_port_names(std::span<const Port> ports) {
  std::string text;
  for (const Port& port : ports) text += fmt::format("{}'{}'", text.empty() ? "" : ", ", port.name);
  return text;
}

std::string describe_input(const Port& input) {
  return fmt::format("input '{}' is {} {}", input.name, name_of(input.type.dtype),
                     input.type.dims ? dims_text(*input.type.dims) : "of any shape");
}

}  // namespace bitfold
