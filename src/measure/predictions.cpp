#include "measure/predictions.h"

#include <algorithm>

namespace bitfold {
namespace {

/// Whether the shape is [samples, classes], give or take axes of size 1.
bool holds_class_scores(const Tensor& output, int64_t samples) {
  std::span<const int64_t> shape = output.shape();
  if (samples > 1) {
    if (shape.empty() || shape[0] != samples) return false;
    shape = shape.subspan(1);
  }
  return output.size() > 0 && std::ranges::count(shape, 1) + 1 == std::ssize(shape);
}

}  // namespace

std::optional<Predictions> predictions_of(std::span<const Tensor> outputs, int64_t samples) {
  for (const Tensor& output : outputs) {
    if (!holds_class_scores(output, samples)) continue;
    Predictions predictions{.output = static_cast<size_t>(&output - outputs.data()),
                            .classes = output.size() / samples};
    const Tensor scores = output.cast(DType::kFloat32);
    for (int64_t sample = 0; sample < samples; ++sample) {
      const auto row =
          scores.values<float>().subspan(sample * predictions.classes, predictions.classes);
      predictions.top.push_back(std::ranges::max_element(row) - row.begin());
    }
    return predictions;
  }
  return std::nullopt;
}

}  // namespace bitfold
