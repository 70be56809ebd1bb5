// The dense algebra of weight rounding. Nearly all its time goes to products, which run on the
// runtime's own float kernels, and so with the CPU's widest vectors and on all threads.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace bitfold {

/// A strided view of floats. As with a Tensor, copies share the elements.
class Matrix {
 public:
  Matrix() = default;
  Matrix(int64_t rows, int64_t columns, float value = 0);
  /// `values` has two axes.
  explicit Matrix(Tensor values);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  bool empty() const { return rows_ == 0 || columns_ == 0; }
  float& operator()(int64_t row, int64_t column) const {
    return data_[row * row_stride_ + column * column_stride_];
  }
  /// Not for views that are transposed, or whose columns are reversed.
  std::span<float> row(int64_t row) const {
    return {data_ + row * row_stride_, static_cast<size_t>(columns_)};
  }
  /// All elements of a matrix that is no view of another.
  std::span<float> values() const { return {data_, static_cast<size_t>(rows_ * columns_)}; }

  Matrix row_range(int64_t begin, int64_t end) const;
  Matrix column_range(int64_t begin, int64_t end) const;
  Matrix transposed() const;
  Matrix upside_down() const;

  Matrix copy() const;
  /// The same elements if they lie row after row, and else a copy.
  Matrix dense() const;

 private:
  Tensor storage_;
  float* data_ = nullptr;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t row_stride_ = 0;
  int64_t column_stride_ = 1;
};

/// Zeros for a matrix without rows. Not for transposed views.
std::vector<double> column_means(const Matrix& matrix);

/// target += factor * left * right. The result does not depend on the number of threads.
void add_product(const Matrix& target, float factor, const Matrix& left, const Matrix& right,
                 ThreadPool& pool);

/// Adds x'x to the upper triangle of `gram`, and to some of the rest.
void add_gram(const Matrix& gram, const Matrix& x, ThreadPool& pool);

/// Turns the upper triangle of a symmetric H into the upper triangular R with H = R'R, and zeroes
/// the rest. Returns false, leaving garbage, if H is not positive definite.
bool factor_cholesky(const Matrix& matrix, ThreadPool& pool);

/// R x, for an upper triangular R.
Matrix upper_product(const Matrix& upper, const Matrix& x, ThreadPool& pool);

/// Takes a stretch of one row, from column `first` on, and replaces it.
using SubstitutionStep = std::function<void(int64_t row, int64_t first, std::span<float> values)>;

/// Goes through the rows of x from the last to the first. Row k loses upper(k, j) times each row
/// j > k, and is then handed to `step`, which may be called on several threads.
void substitute_backward(const Matrix& upper, const Matrix& x, const SubstitutionStep& step,
                         ThreadPool& pool);

/// Replaces x by the solution of R'R y = x.
void solve_cholesky(const Matrix& upper, const Matrix& x, ThreadPool& pool);

}  // namespace bitfold
