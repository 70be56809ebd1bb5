#include "quantize/matrix.h"

#include <gmock/gmock.h>

#include "support/random.h"

namespace bitfold::test {
namespace {

Matrix product_by_definition(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows(), b.columns());
  for (int64_t i = 0; i < a.rows(); ++i) {
    for (int64_t j = 0; j < b.columns(); ++j) {
      double sum = 0;
      for (int64_t k = 0; k < a.columns(); ++k) sum += double{a(i, k)} * b(k, j);
      product(i, j) = static_cast<float>(sum);
    }
  }
  return product;
}

float largest_difference(const Matrix& a, const Matrix& b) {
  float largest = 0;
  for (size_t i = 0; i < a.values().size(); ++i) {
    largest = std::max(std::abs(a.values()[i] - b.values()[i]), largest);
  }
  return largest;
}

TEST(Matrix, FactorsAGramMatrixAndSolvesWithIt) {
  Random random;
  ThreadPool pool(2);
  // Each size is past that of a block, and no multiple of it.
  const Matrix x(random.normal({1100, 401}, 0.03F));
  const Matrix solution(random.normal({401, 70}));
  const Matrix factor(401, 401);
  add_gram(factor, x, pool);
  ASSERT_TRUE(factor_cholesky(factor, pool));

  EXPECT_LT(largest_difference(upper_product(factor, solution, pool),
                               product_by_definition(factor, solution)),
            1e-4);
  const Matrix solved = product_by_definition(x.transposed(), product_by_definition(x, solution));
  solve_cholesky(factor, solved, pool);
  EXPECT_LT(largest_difference(solved, solution), 1e-3);
}

TEST(Matrix, SaysWhenThereIsNoCholeskyFactor) {
  ThreadPool pool(1);
  EXPECT_FALSE(factor_cholesky(Matrix(3, 3, 1), pool));
}

}  // namespace
}  // namespace bitfold::test
