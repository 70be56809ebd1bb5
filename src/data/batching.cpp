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

std::string describe_input(const Port& input) {
  return fmt::format("input '{}' is {} {}", input.name, name_of(input.type.dtype),
                     input.type.dims ? dims_text(*input.type.dims) : "of any shape");
}

}  // namespace bitfold
