// The forms that simplify() gives. tests/e2e compares their values with ONNX Runtime's.
#include "passes/simplify.h"

#include <gmock/gmock.h>

#include <limits>

#include "support/compare.h"
#include "support/evaluate.h"
#include "support/graph_builder.h"
#include "support/random.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

std::string listing_of(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) {
    text += node.description() + testing::PrintToString(node.inputs) +
            testing::PrintToString(node.outputs) + "\n";
  }
  for (const auto& [name, value] : graph.constants) {
    text += name + " at " + testing::PrintToString(static_cast<const void*>(value.data())) + "\n";
  }
  return text;
}

/// Starts with an input x of [batch, 4, 6, 6].
class Simplify : public testing::Test {
 protected:
  void use_opset(int64_t opset) {
    b = GraphBuilder(opset);
    b.input(x, {Dim::symbol("batch"), 4, 6, 6});
  }
  /// Also checks that a second pass changes nothing, and copies no constant.
  Graph simplified(const std::vector<std::string>& outputs) const {
    Graph graph = simplify(b.build(outputs));
    EXPECT_EQ(graph.opset, kOpset);
    EXPECT_EQ(listing_of(simplify(graph)), listing_of(graph));
    return graph;
  }
  std::vector<std::string> ops_left(const std::vector<std::string>& outputs) const {
    return ops_of(simplified(outputs));
  }
  /// Whether a value is still what it was, in a graph whose nodes run without being lowered.
  testing::AssertionResult keeps_value(const std::string& output) {
    const std::vector<Tensor> inputs{random.normal({2, 4, 6, 6}, 3)};
    return all_close(evaluate(simplified({output}), inputs)[0],
                     evaluate(b.build({output}), inputs)[0]);
  }
  std::string weights(const Shape& shape) { return b.constant(random.uniform(shape, 0.1F, 1)); }
  std::string conv(const std::string& input) {
    return b.op("Conv", {input, weights({4, 4, 3, 3})});
  }
  std::string batch_norm(const std::string& input) {
    return b.op("BatchNormalization",
                {input, weights({4}), weights({4}), weights({4}), weights({4})});
  }
  testing::AssertionResult refuses(const std::string& output, std::string_view text) const {
    return rejects([&] { simplify(b.build({output})); }, text);
  }

  Random random;
  GraphBuilder b;
  std::string x = b.input("x", {Dim::symbol("batch"), 4, 6, 6});
};

TEST_F(Simplify, FoldsBatchNormIntoConvAndKeepsTheNames) {
  b.add({"Conv", {x, b.constant(random.normal({4, 4, 3, 3}), "w")}, {"c"}, {}, "layer"});
  const auto y = batch_norm("c");
  const Graph graph = simplified({y});
  ASSERT_THAT(ops_of(graph), ElementsAre("Conv"));
  EXPECT_EQ(graph.nodes[0].name, "layer");
  EXPECT_EQ(graph.nodes[0].inputs[1], "w");
  EXPECT_EQ(graph.nodes[0].outputs[0], y);
  EXPECT_EQ(graph.constants.size(), 2U);
}

TEST_F(Simplify, MakesAnyOtherBatchNormAMulAndAnAdd) {
  EXPECT_THAT(ops_left({batch_norm(x)}), ElementsAre("Mul", "Add"));
}

TEST_F(Simplify, FoldsChainsOfMulAndAddPerChannel) {
  const auto scaled = b.op("Mul", {weights({4, 1, 1}), b.op("Add", {conv(x), b.scalar(2)})});
  EXPECT_THAT(ops_left({b.op("Add", {scaled, weights({1, 4, 1, 1})})}), ElementsAre("Conv"));
}

TEST_F(Simplify, LeavesConstantsThatAreNotPerChannel) {
  EXPECT_THAT(ops_left({b.op("Mul", {conv(x), weights({4})})}), ElementsAre("Conv", "Mul"));
  EXPECT_THAT(ops_left({b.op("Add", {conv(x), weights({1, 1, 1, 1, 1})})}),
              ElementsAre("Conv", "Add"));
  const auto mask = b.scalar(-std::numeric_limits<float>::infinity());
  EXPECT_THAT(ops_left({b.op("Add", {conv(x), mask})}), ElementsAre("Conv", "Add"));
}

TEST_F(Simplify, RespectsSharedWeightsAndValuesThatOthersSee) {
  const auto shared = weights({4, 4, 1, 1});
  const auto seen = b.op("Conv", {x, shared});
  const auto folded = b.op("Mul", {b.op("Conv", {x, shared}), b.scalar(3)});
  EXPECT_THAT(ops_left({seen, b.op("Mul", {seen, b.scalar(2)}), folded}),
              ElementsAre("Conv", "Conv", "Mul"));
}

TEST_F(Simplify, QuantizesConstantsButFoldsNothingThroughDequantizeLinear) {
  const auto scale = b.scalar(0.01F);
  const auto codes = b.op("QuantizeLinear", {weights({4, 4, 1, 1}), scale});
  const auto y = b.op("Conv", {x, b.op("DequantizeLinear", {codes, scale})});
  EXPECT_THAT(ops_left({b.op("Mul", {y, b.scalar(2)})}),
              ElementsAre("DequantizeLinear", "Conv", "Mul"));
}

TEST_F(Simplify, MovesOnlyZeroSpatialPaddingIntoConv) {
  const auto padded = [&](const Ints& pads, float value, const char* mode) {
    return ops_left({conv(b.op("Pad", {x, b.ints(pads), b.scalar(value)}, {{"mode", mode}}))});
  };
  EXPECT_THAT(padded({0, 0, 1, 0, 0, 0, 2, 1}, 0, "constant"), ElementsAre("Conv"));
  EXPECT_THAT(padded({0, 0, 1, 0, 0, 0, 2, 1}, 1, "constant"), ElementsAre("Pad", "Conv"));
  EXPECT_THAT(padded({0, 0, 1, 0, 0, 0, 2, 1}, 0, "reflect"), ElementsAre("Pad", "Conv"));
  EXPECT_THAT(padded({0, 0, -1, 0, 0, 0, 2, 1}, 0, "constant"), ElementsAre("Pad", "Conv"));
  EXPECT_THAT(padded({0, 1, 0, 0, 0, -1, 0, 0}, 0, "constant"), ElementsAre("Pad", "Conv"));
}

TEST_F(Simplify, GivesGemmOneForm) {
  const auto columns = b.op("Transpose", {b.op("Flatten", {x})});
  const auto y = b.op("Gemm", {columns, weights({144, 5}), weights({1, 5})},
                      {{"transA", 1}, {"alpha", 0.5F}, {"beta", 2.0F}});
  EXPECT_EQ(ops_left({y}).back(), "Gemm");
  const Graph graph = simplified({y});
  const Node& gemm = graph.nodes.back();
  EXPECT_THAT(gemm.attributes, ElementsAre(testing::Key("transB")));
  EXPECT_EQ(graph.constants.at(gemm.inputs[1]).shape(), (Shape{5, 144}));
  EXPECT_EQ(graph.constants.at(gemm.inputs[2]).shape(), Shape{5});
}

TEST_F(Simplify, MakesMatMulOfMatricesAGemmAndStoresTiedWeightsOnce) {
  const auto tied = weights({144, 144});
  const auto y = b.op("MatMul", {b.op("MatMul", {b.op("Flatten", {x}), tied}), tied});
  EXPECT_EQ(simplified({y}).constants.size(), 1U);
  EXPECT_THAT(ops_left({b.op("Add", {y, weights({144})})}), ElementsAre("Flatten", "Gemm", "Gemm"));
  EXPECT_THAT(ops_left({b.op("MatMul", {x, weights({6, 2})})}), ElementsAre("MatMul"));
}

TEST_F(Simplify, RecognisesGlobalAveragePooling) {
  const auto mean = b.op("ReduceMean", {x, b.ints({-1, -2})});
  EXPECT_THAT(ops_left({b.op("Reshape", {mean, b.ints({-1, 4})})}),
              ElementsAre("GlobalAveragePool", "Flatten"));
  EXPECT_THAT(ops_left({b.op("ReduceMean", {x, b.ints({2, 3})}, {{"keepdims", 0}})}),
              ElementsAre("GlobalAveragePool", "Flatten"));
  EXPECT_THAT(ops_left({b.op("AveragePool", {x}, {{"kernel_shape", Ints{6, 6}}})}),
              ElementsAre("GlobalAveragePool"));
  EXPECT_THAT(ops_left({b.op("ReduceMean", {x, b.ints({1, 2})})}), ElementsAre("ReduceMean"));
}

TEST_F(Simplify, TakesShapeArithmeticOutOfReshapes) {
  const auto batch = b.op("Shape", {x}, {{"end", 1}});
  const auto view = [&](const Ints& rest) {
    return ops_left({b.op("Reshape", {x, b.op("Concat", {batch, b.ints(rest)}, {{"axis", 0}})})});
  };
  EXPECT_THAT(view({-1}), ElementsAre("Flatten"));
  EXPECT_THAT(view({-1, 2}), ElementsAre("Reshape"));
  EXPECT_THAT(ops_left({b.op("Reshape", {x, b.ints({-1, 36})})}), ElementsAre("Reshape"));
}

TEST_F(Simplify, RecognisesEachSpellingOfHardSwish) {
  const auto six = b.scalar(6);
  const auto shifted = b.op("Add", {b.scalar(3), x});
  const auto relu6 = b.op("Clip", {shifted, b.scalar(0), six});
  const auto sixth = b.op("Mul", {x, b.scalar(1.0F / 6)});
  for (const std::string& y : {
           b.op("Mul", {b.op("HardSigmoid", {x}, {{"alpha", 1.0F / 6}}), x}),
           b.op("Div", {b.op("Mul", {x, relu6}), six}),
           b.op("Mul", {x, b.op("Div", {relu6, six})}),
           b.op("Mul", {sixth, b.op("Min", {b.op("Relu", {shifted}), six})}),
           b.op("Mul", {x, b.op("Clip",
                                {b.op("Add", {sixth, b.scalar(0.5F)}), b.scalar(0), b.scalar(1)})}),
       }) {
    EXPECT_THAT(ops_left({y}), ElementsAre("HardSwish")) << y;
    EXPECT_TRUE(keeps_value(y)) << y;
  }
  for (const std::string& y : {
           b.op("Mul", {b.op("HardSigmoid", {x}), x}),
           b.op("Mul", {x, relu6}),
           b.op("Mul", {b.op("Neg", {x}), b.op("Div", {relu6, six})}),
           b.op("Mul", {x, b.op("Div", {six, relu6})}),
           b.op("Mul", {sixth, b.op("Relu", {shifted})}),
       }) {
    EXPECT_THAT(ops_left({y}), testing::Not(testing::Contains("HardSwish"))) << y;
  }
}

TEST_F(Simplify, KeepsAnIdentityOnlyWhereAnOutputNeedsOne) {
  const auto relu = b.op("Relu", {b.op("Dropout", {b.op("Identity", {x})})});
  EXPECT_THAT(ops_left({b.op("Identity", {relu})}), ElementsAre("Relu"));
  EXPECT_THAT(ops_left({relu, b.op("Identity", {relu})}), ElementsAre("Relu", "Identity"));
  EXPECT_THAT(ops_left({b.op("Dropout", {x})}), ElementsAre("Identity"));
}

TEST_F(Simplify, FoldsConstantsAndKnownSizes) {
  const auto sizes = b.op("Cast", {b.op("Shape", {x}, {{"start", 2}})}, {{"to", 1}});
  const auto sum = b.op("Add", {sizes, b.op("Constant", {}, {{"value_float", 1.0F}})});
  const Graph graph = simplified({sum, b.op("Neg", {sum})});
  EXPECT_THAT(ops_of(graph), ElementsAre("Identity", "Identity"));
  EXPECT_TRUE(identical(evaluate(graph, {})[1], Tensor::vector<float>({-7, -7})));
}

TEST_F(Simplify, DoesNotFoldAHugeResultOfTinyInputs) {
  EXPECT_THAT(ops_left({b.op("ConstantOfShape", {b.ints({1 << 14, 1 << 13})})}),
              ElementsAre("ConstantOfShape"));
}

TEST_F(Simplify, UpgradesOldSoftmaxWithoutReshapingWhereItCan) {
  use_opset(11);
  EXPECT_THAT(ops_left({b.op("Softmax", {x}, {{"axis", 3}})}), ElementsAre("Softmax"));
  EXPECT_THAT(ops_left({b.op("Softmax", {x})}), ElementsAre("Flatten", "Softmax", "Reshape"));
}

TEST_F(Simplify, LeavesPortsAndMetadataAlone) {
  Graph graph = b.build({batch_norm(conv(x))});
  graph.inputs[0].type.dims = Dims{Dim(), 4, 6, 6};
  graph.metadata["author"] = "someone";
  graph = simplify(graph);
  EXPECT_EQ(dims_text(graph.inputs[0].type.dims.value_or(Dims())), "[?, 4, 6, 6]");
  EXPECT_FALSE(graph.outputs[0].type.dims);
  EXPECT_EQ(graph.metadata.at("author"), "someone");
}

TEST_F(Simplify, GivesAGraphOrAnErrorForAMiswiredModel) {
  const auto padded = b.op("Pad", {b.op("Dropout", {x}), b.ints({0, 0, 1, 1, 0, 0, 1, 1})});
  const auto normal = batch_norm(conv(padded));
  const auto gate = b.op("Clip", {b.op("Add", {normal, b.scalar(3)}), b.scalar(0), b.scalar(6)});
  const auto active = b.op("Div", {b.op("Mul", {normal, gate}), b.scalar(6)});
  const auto rows =
      b.op("Reshape", {b.op("ReduceMean", {active, b.ints({2, 3})}), b.ints({-1, 4})});
  const auto hidden = b.op("Gemm", {rows, weights({4, 4}), weights({1, 4})}, {{"beta", 2.0F}});
  const Graph model = b.build({b.op("Softmax", {b.op("MatMul", {hidden, weights({4, 2})})})});
  const auto any_of = [&](auto& list) -> auto& {
    return list[random.integer(0, std::ssize(list) - 1)];
  };
  int accepted = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    Graph graph = model;
    if (trial % 2 == 0) graph.inputs[0].type.dims.reset();  // Then inference checks nothing.
    if (trial % 5 == 0) graph.opset = 9;
    Node& node = any_of(graph.nodes);
    const Node& other = any_of(model.nodes);
    any_of(node.inputs) = trial % 7 == 0 ? "" : any_of(other.inputs);
    if (trial % 3 == 0) node.op = other.op;
    try {
      graph = simplify(graph);
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::kBadInput) << error.what();
      continue;
    }
    ASSERT_EQ(listing_of(simplify(graph)), listing_of(graph));
    ++accepted;
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(Simplify, RejectsWhatItCannotRun) {
  EXPECT_TRUE(refuses(b.op("Warp", {b.op("bitfold.Linear", {b.op("Bend", {x})})}),
                      "Bend, Warp, bitfold.Linear"));
  EXPECT_TRUE(refuses(b.op("Dropout", {x, "", b.constant(Tensor::scalar(true))}), "training mode"));
  EXPECT_TRUE(refuses(b.op("ReduceMean", {x}, {{"axes", Ints{1}}}), "an input since opset 18"));
  EXPECT_TRUE(refuses(b.op("Clip", {x}, {{"max", 6.0F}}), "an input since opset 11"));
  use_opset(6);
  EXPECT_TRUE(refuses(b.op("Relu", {x}), "has opset 6"));
}

}  // namespace
}  // namespace bitfold::test
