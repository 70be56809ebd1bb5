#include "train/parameter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bitfold {
namespace {

class FloatParameter : public Parameter {
 public:
  explicit FloatParameter(Descent descent) : descent_(std::move(descent)) {}

  Tensor value() const override { return descent_.values(); }
  void update(const Stride& stride, const float* gradient) override {
    descent_.step(stride, gradient);
  }
  std::vector<Tensor> state(bool with_moments) const override {
    std::vector<Tensor> tensors = with_moments ? descent_.moments() : std::vector<Tensor>();
    tensors.push_back(descent_.values());
    return tensors;
  }

 protected:
  Descent descent_;
};

/// Its logarithm is what descends, so it stays positive and moves by a share of itself.
class StepSize final : public FloatParameter {
 public:
  explicit StepSize(const Tensor& start)
      : FloatParameter({Tensor::scalar(0.0F), {1}}),
        start_(start.values<float>()[0]),
        value_(start.copy()) {}

  Tensor value() const override { return value_; }
  void update(const Stride& stride, const float* gradient) override {
    const float of_logarithm = *gradient * value_.values<float>()[0];
    descent_.step(stride, &of_logarithm);
    refresh(stride.kernels, stride.pool);
  }
  void refresh(const TrainingKernels& /*kernels*/, ThreadPool& /*pool*/) override {
    value_.mutable_values<float>()[0] = start_ * std::exp(*descent_.row(0));
  }

 private:
  float start_;
  Tensor value_;
};

/// `otherwise` if all are zero.
float root_mean_square(std::span<const float> values, float otherwise) {
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return squares > 0 ? static_cast<float>(std::sqrt(squares / values.size())) : otherwise;
}

}  // namespace

std::vector<float> column_sizes(const Tensor& weights) {
  constexpr float kSizeOfZeros = 0.02F;
  constexpr float kLeastShare = 0.02F;
  const std::span<const float> values = weights.values<float>();
  std::vector<float> sizes(weights.shape().back());
  for (size_t row = 0; row < values.size(); row += sizes.size()) {
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] += values[row + i] * values[row + i];
  }
  const float whole = root_mean_square(values, 0);
  const float least = whole > 0 ? kLeastShare * whole : kSizeOfZeros;
  const auto rows = static_cast<float>(values.size()) / static_cast<float>(sizes.size());
  for (float& size : sizes) size = std::max(std::sqrt(size / rows), least);
  return sizes;
}

std::unique_ptr<Parameter> float_parameter(const Graph& graph, const Learned& learned) {
  Tensor values = permuted(graph.constants.at(learned.name), learned.perm);
  if (learned.role == Learned::Role::kStepSize) return std::make_unique<StepSize>(values);
  if (learned.role == Learned::Role::kWeights) {
    return std::make_unique<FloatParameter>(Descent(values, column_sizes(values), true));
  }
  // Offsets start near zero, and so say little of how far they have to go. A layer's weights do.
  std::vector<float> units(values.size(), root_mean_square(values.values<float>(), 1) / 4);
  if (learned.role == Learned::Role::kBias) {
    units = column_sizes(permuted(graph.constants.at(learned.weights), learned.weights_perm));
    for (float& unit : units) unit *= 4;
  } else {
    std::ranges::transform(
        values.values<float>(), units, units.begin(),
        [](float value, float unit) { return std::max(std::abs(value) / 4, unit); });
  }
  return std::make_unique<FloatParameter>(Descent(values, units));
}

}  // namespace bitfold
