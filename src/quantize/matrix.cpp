#include "quantize/matrix.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/registry.h"

namespace bitfold {
namespace {

/// So many rows are eliminated by plain loops; all that lies beyond them is one product.
constexpr int64_t kPanelRows = 96;
/// A triangular product is done in bands of so many rows.
constexpr int64_t kBandRows = 384;

void add_multiple(std::span<float> target, float factor, std::span<const float> source) {
  for (size_t i = 0; i < target.size(); ++i) target[i] += factor * source[i];
}

/// Both factors are dense.
Matrix kernel_product(const Matrix& left, const Matrix& right, ThreadPool& pool) {
  const auto type_of = [](const Matrix& matrix) {
    return ValueType::of(DType::kFloat32, {matrix.rows(), matrix.columns()});
  };
  Matrix product(Tensor(DType::kFloat32, {left.rows(), right.columns()}));
  const Node node{"MatMul"};
  const std::array operands{Operand{type_of(left)}, Operand{type_of(right)}};
  const std::array outputs{type_of(product)};
  NodeCache cache;
  const Step step = find_operator(node.op)->bind(
      {{node, operands}, outputs, default_kernel_set(), pool.threads(), cache});
  Tensor scratch(DType::kUint8, {step.scratch_bytes});
  const std::array<const void*, 2> sources{left.values().data(), right.values().data()};
  const std::array<void*, 1> targets{product.values().data()};
  step.run({sources, targets, scratch.data(), pool});
  return product;
}

/// Factors the first rows of a matrix from which the rows above have been eliminated.
bool factor_panel(const Matrix& panel) {
  for (int64_t k = 0; k < panel.rows(); ++k) {
    const std::span<float> row = panel.row(k).subspan(k);
    for (int64_t j = 0; j < k; ++j) add_multiple(row, -panel(j, k), panel.row(j).subspan(k));
    if (!(row[0] > 0) || !std::isfinite(row[0])) return false;
    const float inverse = 1 / std::sqrt(row[0]);
    for (float& value : row) value *= inverse;
  }
  return true;
}

void solve_upper(const Matrix& upper, const Matrix& x, ThreadPool& pool) {
  const auto divide = [&](int64_t row, int64_t, std::span<float> values) {
    for (float& value : values) value /= upper(row, row);
  };
  substitute_backward(upper, x, divide, pool);
}

}  // namespace

Matrix::Matrix(int64_t rows, int64_t columns, float value)
    : Matrix(Tensor(DType::kFloat32, {rows, columns})) {
  std::ranges::fill(values(), value);
}

Matrix::Matrix(Tensor values)
    : storage_(std::move(values)),
      data_(storage_.mutable_values<float>().data()),
      rows_(storage_.shape()[0]),
      columns_(storage_.shape()[1]),
      row_stride_(columns_) {}

Matrix Matrix::row_range(int64_t begin, int64_t end) const {
  Matrix view = *this;
  if (begin < end) view.data_ += begin * row_stride_;
  view.rows_ = end - begin;
  return view;
}

Matrix Matrix::column_range(int64_t begin, int64_t end) const {
  return transposed().row_range(begin, end).transposed();
}

Matrix Matrix::transposed() const {
  Matrix view = *this;
  std::swap(view.rows_, view.columns_);
  std::swap(view.row_stride_, view.column_stride_);
  return view;
}

Matrix Matrix::upside_down() const {
  Matrix view = *this;
  view.data_ += (rows_ - 1) * row_stride_;
  view.row_stride_ = -row_stride_;
  return view;
}

Matrix Matrix::copy() const {
  Matrix result(Tensor(DType::kFloat32, {rows_, columns_}));
  if (column_stride_ == 1) {
    for (int64_t i = 0; i < rows_; ++i) std::ranges::copy(row(i), result.row(i).begin());
    return result;
  }
  // A strip is as wide as a cache line, so that each line is fetched once.
  constexpr int64_t kStrip = 16;
  for (int64_t first = 0; first < columns_; first += kStrip) {
    const int64_t end = std::min(first + kStrip, columns_);
    for (int64_t i = 0; i < rows_; ++i) {
      for (int64_t j = first; j < end; ++j) result(i, j) = (*this)(i, j);
    }
  }
  return result;
}

Matrix Matrix::dense() const {
  return column_stride_ == 1 && row_stride_ == columns_ ? *this : copy();
}

std::vector<double> column_means(const Matrix& matrix) {
  std::vector<double> means(matrix.columns());
  for (int64_t i = 0; i < matrix.rows(); ++i) {
    std::ranges::transform(means, matrix.row(i), means.begin(), std::plus());
  }
  for (double& mean : means) mean /= static_cast<double>(std::max<int64_t>(matrix.rows(), 1));
  return means;
}

void add_product(const Matrix& target, float factor, const Matrix& left, const Matrix& right,
                 ThreadPool& pool) {
  // Slices of the sum keep the copies small.
  constexpr int64_t kSlice = 1024;
  if (target.empty()) return;
  for (int64_t first = 0; first < left.columns(); first += kSlice) {
    const int64_t end = std::min(first + kSlice, left.columns());
    const Matrix product = kernel_product(left.column_range(first, end).dense(),
                                          right.row_range(first, end).dense(), pool);
    for (int64_t i = 0; i < target.rows(); ++i) add_multiple(target.row(i), factor, product.row(i));
  }
}

void add_gram(const Matrix& gram, const Matrix& x, ThreadPool& pool) {
  const int64_t size = gram.rows();
  const Matrix transposed = x.transposed().copy();
  for (int64_t first = 0; first < size; first += kBandRows) {
    const int64_t end = std::min(first + kBandRows, size);
    add_product(gram.row_range(0, end).column_range(first, end), 1, transposed.row_range(0, end),
                x.column_range(first, end), pool);
  }
}

bool factor_cholesky(const Matrix& matrix, ThreadPool& pool) {
  const int64_t size = matrix.rows();
  for (int64_t first = 0; first < size; first += kPanelRows) {
    const int64_t end = std::min(first + kPanelRows, size);
    const Matrix above = matrix.row_range(0, first).column_range(first, size);
    const Matrix panel = matrix.row_range(first, end).column_range(first, size);
    add_product(panel, -1, above.column_range(0, end - first).transposed(), above, pool);
    if (!factor_panel(panel)) return false;
  }
  for (int64_t i = 0; i < size; ++i) std::ranges::fill(matrix.row(i).first(i), 0);
  return true;
}

Matrix upper_product(const Matrix& upper, const Matrix& x, ThreadPool& pool) {
  const int64_t size = upper.rows();
  Matrix product(size, x.columns());
  for (int64_t first = 0; first < size; first += kBandRows) {
    const int64_t end = std::min(first + kBandRows, size);
    add_product(product.row_range(first, end), 1,
                upper.row_range(first, end).column_range(first, size), x.row_range(first, size),
                pool);
  }
  return product;
}

void substitute_backward(const Matrix& upper, const Matrix& x, const SubstitutionStep& step,
                         ThreadPool& pool) {
  constexpr int64_t kColumnsPerTask = 64;
  const int64_t size = upper.rows();
  for (int64_t end = size; end > 0; end -= kPanelRows) {
    const int64_t first = std::max<int64_t>(end - kPanelRows, 0);
    add_product(x.row_range(first, end), -1, upper.row_range(first, end).column_range(end, size),
                x.row_range(end, size), pool);
    pool.for_ranges(x.columns(), kColumnsPerTask, [&](int64_t left, int64_t right) {
      // A dense copy stays in the first cache whatever the stride of x.
      const Matrix tile = x.row_range(first, end).column_range(left, right).copy();
      for (int64_t k = end - 1; k >= first; --k) {
        const std::span<float> row = tile.row(k - first);
        for (int64_t j = k + 1; j < end; ++j) add_multiple(row, -upper(k, j), tile.row(j - first));
        step(k, left, row);
        std::ranges::copy(row, &x(k, left));
      }
    });
  }
}

void solve_cholesky(const Matrix& upper, const Matrix& x, ThreadPool& pool) {
  // With both axes reversed, R' is upper triangular too.
  solve_upper(upper.upside_down().transposed().upside_down(), x.upside_down(), pool);
  solve_upper(upper, x, pool);
}

}  // namespace bitfold
