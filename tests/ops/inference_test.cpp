#include "ops/inference.h"

#include <gmock/gmock.h>

#include <limits>

#include "ops/registry.h"
#include "ops/unary.h"
#include "support/compare.h"
#include "support/graph_builder.h"

namespace bitfold::test {
namespace {

/// Starts with an input x of [batch, 8, 4, 6].
class Inference : public testing::Test {
 protected:
  ValueType type(const std::string& value) const { return infer_types(b.build({value})).at(value); }
  std::string dims(const std::string& value) const {
    const std::optional<Dims> known = type(value).dims;
    return known ? dims_text(*known) : "unknown rank";
  }
  /// Whether a node on x and the given further inputs is rejected.
  testing::AssertionResult refuses(const std::string& op, const std::vector<Tensor>& more,
                                   const NameMap<Attribute>& attributes, std::string_view text) {
    GraphBuilder copy = b;
    std::vector<std::string> inputs{x};
    for (const Tensor& constant : more) inputs.push_back(copy.constant(constant));
    const Graph graph = copy.build({copy.op(op, inputs, attributes)});
    return rejects([&] { infer_types(graph); }, text);
  }
  static Tensor list(const Ints& values) { return Tensor::vector(values); }

  GraphBuilder b;
  std::string x = b.input("x", {Dim::symbol("batch"), 8, 4, 6});
};

TEST_F(Inference, FollowsViewOfSizeZeroAndMinusOne) {
  const auto size = b.op("Gather", {b.op("Shape", {x}), b.constant(Tensor::scalar<int64_t>(0))});
  const auto shape =
      b.op("Concat", {b.op("Unsqueeze", {size, b.ints({0})}), b.ints({-1})}, {{"axis", 0}});
  EXPECT_EQ(dims(b.op("Reshape", {x, shape})), "[batch, 192]");
}

TEST_F(Inference, FollowsArithmeticOnSizes) {
  const auto narrow = b.op("Cast", {b.op("Shape", {x})}, {{"to", 6}});
  const auto reversed = b.op("Slice", {narrow, b.ints({1}), b.ints({-9}), "", b.ints({-1})});
  const auto doubled = b.op("Mul", {b.op("Cast", {reversed}, {{"to", 7}}), b.ints({6})});
  const auto sizes = b.op("Sub", {b.op("Div", {doubled, b.ints({2, 3})}), b.ints({1, 0})});
  EXPECT_EQ(dims(b.op("ConstantOfShape", {sizes})), "[23, 2*batch]");
  EXPECT_FALSE(constant_from_type(type(sizes)));
  const auto spatial = constant_from_type(type(b.op("Shape", {x}, {{"start", -2}})));
  EXPECT_TRUE(identical(spatial.value_or(Tensor()), list({4, 6})));
}

TEST_F(Inference, KeepsSymbols) {
  constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(dims(b.op("Reshape", {x, b.ints({-1, 6})})), "[32*batch, 6]");
  EXPECT_EQ(dims(b.op("Flatten", {x}, {{"axis", 2}})), "[8*batch, 24]");
  EXPECT_EQ(dims(b.op("Concat", {x, x}, {{"axis", 0}})), "[2*batch, 8, 4, 6]");
  EXPECT_EQ(dims(b.op("Transpose", {x})), "[6, 4, 8, batch]");
  EXPECT_EQ(dims(b.op("ReduceMax", {x, b.ints({-1, 1})}, {{"keepdims", 0}})), "[batch, 4]");
  EXPECT_EQ(dims(b.op("Slice", {x, b.ints({0, 1}), b.ints({kEnd, -1})})), "[batch, 6, 4, 6]");
  EXPECT_EQ(dims(b.op("Pad", {x, b.ints({1, -3}), "", b.ints({-1})})), "[batch, 8, 4, 4]");
  EXPECT_EQ(dims(b.op("Expand", {x, b.ints({2, 1, 1, 1, 1})})), "[2, batch, 8, 4, 6]");
}

TEST_F(Inference, ClaimsNoMoreThanItCanProve) {
  const auto other = b.input("other", {Dim::symbol("n"), 1, 1, 1});
  EXPECT_EQ(dims(b.op("Add", {x, other})), "[?, 8, 4, 6]");
  EXPECT_EQ(dims(b.op("Slice", {x, b.ints({1}), b.ints({3})})), "[?, 8, 4, 6]");
  EXPECT_EQ(dims(b.op("Reshape", {x, b.input("shape", {2}, DType::kInt64)})), "[?, ?]");
  EXPECT_EQ(dims(b.op("Relu", {b.op("Squeeze", {x})})), "unknown rank");
}

TEST_F(Inference, RejectsMalformedNodesByName) {
  const Tensor floats = Tensor::zeros(DType::kFloat32, {5});
  EXPECT_TRUE(refuses("Add", {floats}, {}, "Add0 (Add): shapes [batch, 8, 4, 6] and [5] do not"));
  EXPECT_TRUE(refuses("Add", {list({1})}, {}, "is int64, but 'x' is float32"));
  EXPECT_TRUE(refuses("Add", {}, {}, "takes 2 inputs"));
  EXPECT_TRUE(refuses("Clip", {floats}, {}, "must be one value"));
  EXPECT_TRUE(refuses("LeakyRelu", {}, {{"alpha", "steep"}}, "'alpha' has the wrong type"));
  EXPECT_TRUE(refuses("Reshape", {list({-1, -1})}, {}, "cannot reshape"));
  EXPECT_TRUE(refuses("Reshape", {list({0, 0, 0, 0, 0})}, {}, "cannot reshape"));
  EXPECT_TRUE(refuses("Reshape", {floats}, {}, "must be a list of integers"));
  EXPECT_TRUE(refuses("Squeeze", {list({1})}, {}, "cannot squeeze axis 1"));
  EXPECT_TRUE(refuses("Unsqueeze", {list({1, -5})}, {}, "axis 1 is given twice"));
  EXPECT_TRUE(refuses("Transpose", {}, {{"perm", Ints{0, 1}}}, "has rank 4"));
  EXPECT_TRUE(refuses("Softmax", {}, {{"axis", 4}}, "axis 4 is out of range for rank 4"));
  EXPECT_TRUE(refuses("Concat", {floats}, {{"axis", 0}}, "cannot join"));
  EXPECT_TRUE(refuses("Split", {list({7})}, {{"axis", 1}}, "cannot split 8"));
  EXPECT_TRUE(refuses("Slice", {list({0}), list({1, 2})}, {}, "differ in length"));
  EXPECT_TRUE(refuses("Slice", {list({0}), list({1}), list({1}), list({0})}, {}, "step is 0"));
  EXPECT_TRUE(refuses("Pad", {list({1, 1})}, {}, "do not fit 4 axes"));
  EXPECT_TRUE(refuses("Pad", {list({0, -9, 0, 0, 0, 0, 0, 0})}, {}, "negative size"));
  EXPECT_TRUE(refuses("Expand", {list({1LL << 46, 1, 1, 1, 1})}, {}, "too large"));
  EXPECT_TRUE(refuses("Gather", {floats}, {}, "indices must be"));
  EXPECT_TRUE(refuses("Cast", {}, {{"to", 8}}, "type 8 is not supported"));
  EXPECT_TRUE(refuses("BatchNormalization", {floats, floats, floats, floats}, {}, "8 channels"));
}

TEST(Registry, HoldsEachOperatorOnceAndListsThoseThatItLacks) {
  for (const Operator& op : all_operators()) EXPECT_EQ(find_operator(op.name), &op) << op.name;
  GraphBuilder b;
  const auto y = b.op("Zeta", {b.op("Relu", {b.op("Alpha", {b.op("Zeta", {b.input("x", {1})})})})});
  EXPECT_THAT(missing_operators(b.build({y})), testing::ElementsAre("Alpha", "Zeta"));
}

TEST(UnaryOf, TakesAClipOnlyWithConstantBounds) {
  const Node clip{"Clip", {"x", "", "high"}, {"y"}};
  const Tensor six = Tensor::scalar(6.0F);
  const Unary unary = unary_of(clip, nullptr, &six).value_or(Unary{});
  EXPECT_EQ(unary.alpha, -std::numeric_limits<float>::infinity());
  EXPECT_EQ(unary.beta, 6);
  EXPECT_FALSE(unary_of(clip, nullptr, nullptr));
  EXPECT_FALSE(unary_of({"Softmax", {"x"}, {"y"}}, nullptr, nullptr));
}

}  // namespace
}  // namespace bitfold::test
