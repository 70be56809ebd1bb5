#include "train/descent.h"

#include <cmath>

#include "ops/strided.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

constexpr double kMomentumKept = 0.9;
constexpr double kVarianceKept = 0.999;

double correction(double kept, int64_t step) {
  return 1 / (1 - std::pow(kept, static_cast<double>(step)));
}

}  // namespace

Descent::Descent(Tensor values, std::vector<float> units, bool decays)
    : values_(std::move(values)),
      units_(std::move(units)),
      decays_(decays),
      momentum_(Tensor::zeros(DType::kFloat32, values_.shape())),
      variance_(Tensor::zeros(DType::kFloat32, values_.shape())) {}

std::vector<float> Descent::column_steps(const Stride& stride, const float* gradient) {
  if (stride.options.learning_rate) return std::vector<float>(units_.size(), 1);
  if (stride.options.optimizer == Optimizer::kAdamW) return units_;
  // Plain descent on values counted in units, slowed by the size of the array's whole gradient.
  const std::vector<float> squares =
      column_products(stride.kernels, stride.pool, gradient, gradient, rows(), columns());
  double mean_square = 0;
  for (size_t i = 0; i < units_.size(); ++i) {
    mean_square += double{squares[i]} * units_[i] * units_[i] / static_cast<double>(values_.size());
  }
  float& variance = variance_.mutable_values<float>()[0];
  variance = static_cast<float>(kVarianceKept * variance + (1 - kVarianceKept) * mean_square);
  const double size = std::sqrt(variance * correction(kVarianceKept, stride.step)) + 1e-12;
  std::vector<float> steps = units_;
  for (float& step : steps) step = static_cast<float>((1 - kMomentumKept) * step * step / size);
  return steps;
}

void Descent::step(const Stride& stride, const float* gradient, std::span<const float> scales) {
  const bool adam = stride.options.optimizer == Optimizer::kAdamW;
  std::vector<float> steps = column_steps(stride, gradient);
  for (size_t i = 0; i < scales.size(); ++i) steps[i] /= scales[i];
  const DescentCall common{
      .units = steps.data(),
      .count = columns(),
      .momentum_kept = kMomentumKept,
      .momentum_gain = static_cast<float>(adam ? 1 - kMomentumKept : 1),
      .variance_kept = kVarianceKept,
      .variance_gain = 1 - kVarianceKept,
      .variance_correction = static_cast<float>(correction(kVarianceKept, stride.step)),
      .rate = static_cast<float>(stride.rate * (adam ? correction(kMomentumKept, stride.step) : 1)),
      .shrinkage = static_cast<float>(decays_ ? stride.rate * stride.options.weight_decay : 0)};
  float* momentum = momentum_.mutable_values<float>().data();
  float* variance = variance_.mutable_values<float>().data();
  stride.pool.for_ranges(rows(), ceil_div(kTaskElements, columns()),
                         [&](int64_t begin, int64_t end) {
                           DescentCall call = common;
                           for (int64_t i = begin; i < end; ++i) {
                             call.values = row(i);
                             call.gradient = gradient + i * call.count;
                             call.momentum = momentum + i * call.count;
                             call.variance = adam ? variance + i * call.count : nullptr;
                             stride.kernels.descend(call);
                           }
                         });
}

std::vector<float> column_products(const TrainingKernels& kernels, ThreadPool& pool, const float* a,
                                   const float* b, int64_t rows, int64_t columns) {
  std::vector<float> totals(columns);
  std::vector<float> scratch(partial_sum_floats(columns));
  sum_in_parts(pool, rows, columns, scratch.data(), totals.data(),
               [&](int64_t begin, int64_t end, float* sums) {
                 kernels.add_column_sums(a + begin * columns, b + begin * columns, end - begin,
                                         columns, sums);
               });
  return totals;
}

}  // namespace bitfold
