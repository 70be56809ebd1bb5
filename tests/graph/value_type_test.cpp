#include "graph/value_type.h"

#include <gtest/gtest.h>

#include <limits>

namespace bitfold::test {
namespace {

TEST(Dim, MultipliesAndDividesSymbols) {
  const Dim batch = Dim::symbol("batch");
  const Dim width = Dim::symbol("width");
  EXPECT_EQ((width * 4 * batch).text(), "4*batch*width");
  EXPECT_EQ((batch * 512 * width / (width * 8)).text(), "64*batch");
  EXPECT_EQ((batch + batch).text(), "2*batch");
  EXPECT_EQ((batch + 0).text(), "batch");
  EXPECT_EQ((batch - batch).value(), 0);
  EXPECT_EQ((Dim(7) / 2).value(), 3);
}

TEST(Dim, IsUnknownWhereTheResultHasNoForm) {
  const Dim batch = Dim::symbol("batch");
  EXPECT_TRUE((batch + 1).is_unknown());
  EXPECT_TRUE((batch * 6 / 4).is_unknown());
  EXPECT_TRUE((Dim(8) / batch).is_unknown());
  EXPECT_TRUE((Dim(8) / 0).is_unknown());
  EXPECT_TRUE((Dim() * 2).is_unknown());
}

TEST(Dim, IsUnknownRatherThanOverflowing) {
  using Limits = std::numeric_limits<int64_t>;
  EXPECT_TRUE((Dim(Limits::max()) + 1).is_unknown());
  EXPECT_TRUE((Dim(Limits::max()) * 2).is_unknown());
  EXPECT_TRUE((Dim(Limits::min()) / -1).is_unknown());
}

TEST(Dim, IsEqualOrInConflictOnlyIfProvably) {
  const Dim unknown;
  EXPECT_FALSE(unknown == Dim());
  EXPECT_TRUE(Dim::symbol("n") == Dim::symbol("n"));
  EXPECT_FALSE(Dim::symbol("n") == 1);
  EXPECT_FALSE(conflict(Dim::symbol("n"), 3));
  EXPECT_TRUE(conflict(2, 3));
}

TEST(ValueType, RecordsTheElementsOfShortIntegerListsOnly) {
  EXPECT_EQ(ValueType::of(Tensor::vector<int32_t>({4, -1})).elements, (Dims{4, -1}));
  EXPECT_EQ(ValueType::of(Tensor::scalar<int64_t>(5)).elements, Dims{5});
  EXPECT_FALSE(ValueType::of(Tensor::vector<float>({4})).elements);
  EXPECT_FALSE(ValueType::of(Tensor::zeros(DType::kInt64, {2, 2})).elements);
  EXPECT_FALSE(ValueType::of(Tensor::zeros(DType::kInt64, {1000})).elements);
}

TEST(ValueType, HasAShapeOnlyIfEverySizeIsANumber) {
  EXPECT_EQ(ValueType::of(DType::kFloat32, {2, 3}).shape(), (Shape{2, 3}));
  const ValueType symbolic{DType::kFloat32, Dims{Dim::symbol("n"), 3}};
  EXPECT_FALSE(symbolic.is_concrete());
  EXPECT_THROW(symbolic.shape(), Error);
  EXPECT_FALSE(ValueType{DType::kFloat32}.is_concrete());
}

}  // namespace
}  // namespace bitfold::test
