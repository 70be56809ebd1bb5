#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/kernel_set.h"
#include "support/compare.h"
#include "support/random.h"

namespace bitfold {
namespace {

struct AttentionCase {
  explicit AttentionCase(test::Random& random)
      : sizes{random.integer(1, 90), random.integer(1, 70), random.integer(1, 70)},
        queries(random.integer(1, 14)),
        q(random.normal({queries, sizes.depth})),
        k(random.normal({sizes.keys, sizes.depth})),
        v(random.normal({sizes.keys, sizes.width})),
        bias(random.normal({queries, sizes.keys})) {}

  static StridedRows<const float> rows(const Tensor& matrix) {
    return {matrix.values<float>().data(), matrix.shape()[1]};
  }

  Tensor run(const AttentionKernel& kernel) const {
    Tensor y(DType::kFloat32, {queries, sizes.width});
    Tensor scratch(DType::kUint8, {kernel.scratch_bytes(sizes)});
    std::ranges::fill(scratch.mutable_values<uint8_t>(), 0xFF);  // NaN, should any be read.
    kernel.run({sizes, queries, kScale, rows(q), rows(k), rows(v), rows(bias),
                StridedRows<float>{y.mutable_values<float>().data(), sizes.width}, scratch.data()});
    return y;
  }

  Tensor exact() const {
    const auto at = [](const Tensor& matrix, int64_t row, int64_t column) -> double {
      return matrix.values<float>()[row * matrix.shape()[1] + column];
    };
    std::vector<double> y(queries * sizes.width);
    for (int64_t i = 0; i < queries; ++i) {
      double total = 0;
      for (int64_t j = 0; j < sizes.keys; ++j) {
        double score = at(bias, i, j);
        for (int64_t d = 0; d < sizes.depth; ++d) score += kScale * at(q, i, d) * at(k, j, d);
        const double weight = std::exp(score);
        total += weight;
        for (int64_t c = 0; c < sizes.width; ++c) y[i * sizes.width + c] += weight * at(v, j, c);
      }
      for (int64_t c = 0; c < sizes.width; ++c) y[i * sizes.width + c] /= total;
    }
    return Tensor::of({queries, sizes.width}, y).cast(DType::kFloat32);
  }

  static constexpr float kScale = 0.2F;
  AttentionSizes sizes;
  int64_t queries;
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor bias;
};

TEST(AttentionKernels, FollowTheDefinitionWithTheSameBitsInEverySet) {
  test::Random random;
  for (int trial = 0; trial < 20; ++trial) {
    const AttentionCase attention(random);
    const Tensor floats = attention.run(supported_kernel_sets()[0]->float_attention);
    const Tensor integers = attention.run(supported_kernel_sets()[0]->int8_attention);
    EXPECT_TRUE(test::all_close(floats, attention.exact()));
    EXPECT_GT(test::sqnr_db(integers, floats), 30);
    for (const KernelSet* set : supported_kernel_sets()) {
      EXPECT_TRUE(test::identical(attention.run(set->float_attention), floats)) << set->name;
      EXPECT_TRUE(test::identical(attention.run(set->int8_attention), integers)) << set->name;
    }
  }
}

TEST(RowKernels, GiveTheSameBitsInEverySet) {
  test::Random random;
  for (const int64_t count : {1, 7, 16, 33, 100, 211}) {
    const Tensor x = random.normal({3, count}, 3);
    const float* row = x.values<float>().data();
    const auto run = [&](const KernelSet& set) {
      Tensor y(DType::kFloat32, {4, count});
      float* out = y.mutable_values<float>().data();
      set.rows.normalize({true, 1e-5F, row + count, row + 2 * count}, row, out, count);
      set.rows.softmax(row, out + count, count);
      set.elementwise.unary({UnaryOp::kGelu}, row, out + 2 * count, count);
      set.elementwise.unary({UnaryOp::kGeluTanh}, row, out + 3 * count, count);
      return y;
    };
    for (const KernelSet* set : supported_kernel_sets()) {
      EXPECT_TRUE(test::identical(run(*set), run(*supported_kernel_sets()[0]))) << set->name;
    }
  }
}

}  // namespace
}  // namespace bitfold
