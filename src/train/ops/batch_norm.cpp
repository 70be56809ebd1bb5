// BatchNormalization as it trains: by the mean and variance of the batch itself.
#include <array>
#include <cmath>

#include "ops/strided.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

/// The passes over a [rows, columns] array. The scratch holds three terms for each column, and then
/// partial sums.
struct ColumnPasses {
  explicit ColumnPasses(const Binding& binding)
      : kernels(kernels_for(binding)),
        columns(binding.shape(0).back()),
        rows(element_count(binding.shape(0)) / columns),
        epsilon(binding.node.get<float>("epsilon", 1e-5F)) {}

  int64_t scratch_bytes() const { return 4 * (3 * columns + partial_sum_floats(columns)); }
  float* terms(const Call& call, int64_t index) const {
    return reinterpret_cast<float*>(call.scratch) + index * columns;
  }

  void sum(const Call& call, const float* a, const float* b, float* totals) const {
    sum_in_parts(call.pool, rows, columns, terms(call, 3), totals,
                 [&](int64_t begin, int64_t end, float* sums) {
                   kernels.add_column_sums(a + begin * columns, b ? b + begin * columns : nullptr,
                                           end - begin, columns, sums);
                 });
  }

  void apply_terms(const Call& call, const float* a, const float* b, float* y) const {
    call.pool.for_ranges(rows, ceil_div(kTaskElements, columns), [&](int64_t begin, int64_t end) {
      kernels.column_affine(a + begin * columns, b ? b + begin * columns : nullptr, terms(call, 0),
                            end - begin, columns, y + begin * columns);
    });
  }

  const TrainingKernels& kernels;
  int64_t columns;
  int64_t rows;
  float epsilon;
};

std::vector<ValueType> infer_batch_moments(const Site& site) {
  return {site.type(0), {DType::kFloat32, Dims{2, site.dims(1)[0]}}};
}

Step bind_batch_norm(const Binding& binding) {
  const ColumnPasses passes(binding);
  const auto run = [passes](const Call& call) {
    const auto rows = static_cast<float>(passes.rows);
    float* y = call.output<float>();
    float* mean = call.output<float>(1);
    float* variance = mean + passes.columns;
    passes.sum(call, call.input<float>(0), nullptr, mean);
    for (int64_t i = 0; i < passes.columns; ++i) {
      mean[i] /= rows;
      passes.terms(call, 0)[i] = 1;
      passes.terms(call, 1)[i] = -mean[i];
    }
    passes.apply_terms(call, call.input<float>(0), nullptr, y);
    passes.sum(call, y, y, variance);
    for (int64_t i = 0; i < passes.columns; ++i) {
      variance[i] /= rows;
      passes.terms(call, 0)[i] = call.input<float>(1)[i] / std::sqrt(variance[i] + passes.epsilon);
      passes.terms(call, 1)[i] = call.input<float>(2)[i];
    }
    passes.apply_terms(call, y, nullptr, y);
  };
  return {.run = run, .scratch_bytes = passes.scratch_bytes()};
}

std::vector<ValueType> infer_batch_norm_gradient(const Site& site) {
  return {site.type(0), site.type(1), site.type(1)};
}

// With z = (x - mean) / deviation: dx = gain / deviation * (dy - mean of dy - z * mean of dy z).
Step bind_batch_norm_gradient(const Binding& binding) {
  const ColumnPasses passes(binding);
  const auto run = [passes](const Call& call) {
    const auto rows = static_cast<float>(passes.rows);
    const float* x = call.input<float>(0);
    const float* mean = call.input<float>(2);
    const float* dy = call.input<float>(3);
    float* dgain = call.output<float>(1);
    float* doffset = call.output<float>(2);
    passes.sum(call, dy, nullptr, doffset);
    passes.sum(call, dy, x, dgain);
    for (int64_t i = 0; i < passes.columns; ++i) {
      const float deviation = std::sqrt(mean[passes.columns + i] + passes.epsilon);
      dgain[i] = (dgain[i] - mean[i] * doffset[i]) / deviation;
      const float of_dy = call.input<float>(1)[i] / deviation;
      const float of_x = -of_dy * dgain[i] / rows / deviation;
      passes.terms(call, 0)[i] = of_dy;
      passes.terms(call, 1)[i] = -of_dy * doffset[i] / rows - of_x * mean[i];
      passes.terms(call, 2)[i] = of_x;
    }
    passes.apply_terms(call, dy, x, call.output<float>());
  };
  return {.run = run, .scratch_bytes = passes.scratch_bytes()};
}

}  // namespace

std::span<const Operator> batch_norm_operators() {
  static constexpr std::array kOperators{
      Operator{kBatchNormOp, infer_batch_moments, bind_batch_norm},
      Operator{kBatchNormGradientOp, infer_batch_norm_gradient, bind_batch_norm_gradient},
  };
  return kOperators;
}

}  // namespace bitfold
