#include "base/tensor.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "support/compare.h"

namespace bitfold {
namespace {

using testing::ElementsAre;

TEST(Tensor, RowsShareTheElements) {
  const Tensor matrix = Tensor::of<int32_t>({3, 2}, {0, 1, 2, 3, 4, 5});
  EXPECT_THAT(matrix.rows(1, 3).to_vector<int32_t>(), ElementsAre(2, 3, 4, 5));
  EXPECT_EQ(matrix.rows(1, 3).data(), matrix.data() + 8);
}

TEST(Tensor, RejectsImpossibleShapesAndWrongTypes) {
  EXPECT_TRUE(test::rejects([] { Tensor(DType::kFloat32, {2, -1}); }, "negative"));
  EXPECT_TRUE(test::rejects([] { Tensor(DType::kFloat32, {1 << 30, 1 << 30}); }, "too large"));
  EXPECT_TRUE(test::rejects([] { Tensor::scalar(1.0F).values<int32_t>(); }, "float32"));
}

TEST(Convert, FloatsSaturateAsIntegers) {
  const Tensor floats = Tensor::vector<float>({-1e30F, -1.9F, NAN, 1.9F, 1e30F});
  EXPECT_THAT(floats.to_vector<int8_t>(), ElementsAre(-128, -1, 0, 1, 127));
}

TEST(Convert, EveryFloat16SurvivesARoundTrip) {
  std::vector<uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  const Tensor floats = Tensor::view(DType::kFloat16, {65536}, bits.data()).cast(DType::kFloat32);
  const Tensor back = floats.cast(DType::kFloat16);
  const auto* returned = reinterpret_cast<const uint16_t*>(back.data());
  for (const uint16_t half : bits) {
    if (!std::isnan(floats.values<float>()[half])) {
      ASSERT_EQ(returned[half], half);
    }
  }
  EXPECT_EQ(floats.values<float>()[0x3C00], 1.0F);
  EXPECT_EQ(floats.values<float>()[0x0001], 0x1p-24F);
  EXPECT_EQ(floats.values<float>()[0xFBFF], -65504.0F);
}

TEST(Convert, Float16RoundsTiesToEven) {
  const Tensor ties = Tensor::vector<float>({2049, 2051, 65519, 65520, 0x1.8p-24F});
  EXPECT_THAT(ties.cast(DType::kFloat16).to_vector<float>(),
              ElementsAre(2048, 2052, 65504, INFINITY, 0x1p-23F));
}

TEST(Convert, Int4PacksTheLowNibbleFirst) {
  const Tensor packed = Tensor::vector<int8_t>({-8, 7, -1}).cast(DType::kInt4);
  ASSERT_EQ(packed.bytes(), 2);
  EXPECT_EQ(packed.data()[0], std::byte{0x78});
  EXPECT_THAT(packed.to_vector<int8_t>(), ElementsAre(-8, 7, -1));
}

}  // namespace
}  // namespace bitfold
