#pragma once

#include "quantize/matrix.h"

namespace bitfold {

/// Raises the diagonal of the covariance of so many rows, so that least squares on it neither meets
/// a singular matrix nor takes chance for correlation.
void damp_covariance(const Matrix& covariance, int64_t rows);

/// The Cholesky factor of a finite, damped covariance. Where rounding has left that indefinite, it
/// is damped further.
Matrix factor_covariance(const Matrix& covariance, ThreadPool& pool);

}  // namespace bitfold
