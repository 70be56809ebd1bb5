#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "kernels/kernel_set.h"
#include "support/compare.h"
#include "support/random.h"

namespace bitfold {
namespace {

class EachKernelSet : public testing::TestWithParam<const KernelSet*> {
 protected:
  static const ElementwiseKernels& kernels() { return GetParam()->elementwise; }
  test::Random random_;
};

INSTANTIATE_TEST_SUITE_P(, EachKernelSet,
                         testing::ValuesIn(supported_kernel_sets().begin(),
                                           supported_kernel_sets().end()),
                         [](const auto& set) { return set.param->name; });

Tensor apply_unary(const ElementwiseKernels& kernels, Unary unary, const Tensor& x) {
  Tensor y(DType::kFloat32, x.shape());
  kernels.unary(unary, x.values<float>().data(), y.mutable_values<float>().data(), x.size());
  return y;
}

TEST_P(EachKernelSet, CurvesMatchTheStandardLibraryAndTheScalarSet) {
  std::vector<float> values = random_.normal({997}, 8).to_vector<float>();
  values.insert(values.end(), {0, 1e-20F, -1e-6F, 88, -87, 200, -200, INFINITY, -INFINITY, NAN});
  const Tensor x = Tensor::vector(values);
  const std::vector<std::pair<Unary, std::function<double(double)>>> curves{
      {{UnaryOp::kExp}, [](double v) { return std::exp(v); }},
      {{UnaryOp::kTanh}, [](double v) { return std::tanh(v); }},
      {{UnaryOp::kSigmoid}, [](double v) { return 1 / (1 + std::exp(-v)); }},
      {{UnaryOp::kSqrt}, [](double v) { return std::sqrt(v); }},
      {{UnaryOp::kClip, -1, 2}, [](double v) { return std::clamp(v, -1.0, 2.0); }},
      {{UnaryOp::kLeakyRelu, 0.25F}, [](double v) { return v < 0 ? v / 4 : v; }},
  };
  for (const auto& [unary, exact] : curves) {
    const Tensor y = apply_unary(kernels(), unary, x);
    const Tensor scalar = apply_unary(supported_kernel_sets()[0]->elementwise, unary, x);
    EXPECT_TRUE(test::all_close(y, scalar, 0));
    for (size_t i = 0; i < values.size(); ++i) {
      const auto expected = static_cast<float>(exact(values[i]));
      const float actual = y.values<float>()[i];
      if (actual == expected || (std::isnan(actual) && std::isnan(expected))) continue;
      ASSERT_NEAR(actual, expected, 5e-7 * std::abs(expected) + 1e-37) << "at " << values[i];
    }
  }
}

TEST_P(EachKernelSet, QuantizeRoundsTiesToEvenAndSaturates) {
  const std::vector<float> x{-1e30F, -6, -1.25F, -0.25F, 0.25F, 0.75F, 122.4F, 1e30F, NAN};
  std::vector<uint8_t> codes(x.size());
  kernels().quantize(x.data(), 0.5F, 11, 255, codes.data(), std::ssize(x));
  EXPECT_EQ(codes, (std::vector<uint8_t>{0, 0, 9, 11, 11, 13, 255, 255, 0}));
}

TEST_P(EachKernelSet, ByteLoopsHandleEveryLength) {
  const std::vector<uint8_t> table =
      random_.integers(DType::kUint8, {256}, 0, 255).to_vector<uint8_t>();
  for (int64_t count = 1; count < 140; ++count) {
    const auto x = random_.integers(DType::kUint8, {count}, 0, 255).to_vector<uint8_t>();
    std::vector<float> real(count);
    std::vector<uint8_t> again(count + 1, 77);
    std::vector<uint8_t> found(count + 1, 77);
    kernels().dequantize(x.data(), 0.37F, 100, real.data(), count);
    kernels().quantize(real.data(), 0.37F, 100, 255, again.data(), count);
    kernels().lookup(table.data(), x.data(), found.data(), count);
    for (int64_t i = 0; i < count; ++i) {
      ASSERT_EQ(real[i], 0.37F * static_cast<float>(x[i] - 100));
      ASSERT_EQ(again[i], x[i]);
      ASSERT_EQ(found[i], table[x[i]]);
    }
    ASSERT_EQ(again.back(), 77);
    ASSERT_EQ(found.back(), 77);
  }
}

TEST_P(EachKernelSet, TransposesAnyShapeAndElementSize) {
  for (int trial = 0; trial < 300; ++trial) {
    const int size = 1 << random_.integer(0, 3);
    const int64_t rows = trial % 4 == 0 ? 3 : random_.integer(1, 80);
    const int64_t columns = random_.integer(1, 40);
    const int64_t x_stride = columns + random_.integer(0, 1);
    const int64_t y_stride = rows + random_.integer(0, 1);
    const Tensor x =
        random_.integers(DType::kUint8, {((rows - 1) * x_stride + columns) * size}, 1, 255);
    Tensor y = Tensor::zeros(DType::kUint8, {columns, y_stride, size});
    Tensor expected = y.copy();
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t r = i / columns;
      const int64_t c = i % columns;
      std::copy_n(x.data() + (r * x_stride + c) * size, size,
                  expected.data() + (c * y_stride + r) * size);
    }
    kernels().transpose(size, x.data(), x_stride, y.data(), y_stride, rows, columns);
    ASSERT_TRUE(test::identical(y, expected)) << rows << " x " << columns << " of " << size;
  }
}

}  // namespace
}  // namespace bitfold
