#include "quantize/prune/damping.h"

#include <algorithm>

namespace bitfold {

void damp_covariance(const Matrix& covariance, int64_t rows) {
  constexpr double kOfChance = 0.05;
  constexpr double kOfMean = 3e-4;
  constexpr double kLeast = 1e-20;
  const auto width = static_cast<double>(covariance.rows());
  double mean = 0;
  for (int64_t i = 0; i < covariance.rows(); ++i) mean += covariance(i, i) / width;
  const double gain = 1 + kOfChance * width / static_cast<double>(std::max<int64_t>(rows, 1));
  for (int64_t i = 0; i < covariance.rows(); ++i) {
    covariance(i, i) = static_cast<float>(gain * covariance(i, i) + kOfMean * mean + kLeast);
  }
}

Matrix factor_covariance(const Matrix& covariance, ThreadPool& pool) {
  for (const float gain : {1.0F, 1.01F, 2.0F, 1e4F}) {
    Matrix factor = covariance.copy();
    for (int64_t i = 0; i < factor.rows(); ++i) factor(i, i) *= gain;
    if (factor_cholesky(factor, pool)) return factor;
  }
  bad_input("its inputs are not finite, or too large to square; check the data's preprocessing");
}

}  // namespace bitfold
