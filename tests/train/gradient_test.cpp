// Each gradient is checked against finite differences of the runtime's own float model, which
// shares no kernel with training.
#include "train/gradient.h"

#include <gtest/gtest.h>

#include <functional>
#include <numeric>

#include "ops/arguments.h"
#include "ops/inference.h"
#include "passes/simplify.h"
#include "runtime/session.h"
#include "support/compare.h"
#include "support/graph_builder.h"
#include "support/random.h"
#include "train/ops/operators.h"
#include "train/training_form.h"

namespace bitfold::test {
namespace {

double inner(const Tensor& a, const Tensor& b) {
  return std::inner_product(a.values<float>().begin(), a.values<float>().end(),
                            b.values<float>().begin(), 0.0);
}

Tensor moved(const Tensor& from, const Tensor& direction, float distance) {
  Tensor result = from.copy();
  for (int64_t i = 0; i < from.size(); ++i) {
    result.mutable_values<float>()[i] += distance * direction.values<float>()[i];
  }
  return result;
}

class Gradient : public testing::Test, public GraphBuilder {
 protected:
  std::string image(const Shape& shape) {
    // Evenly spread and apart from each other, so that no small step meets a tie or a kink.
    std::vector<float> values(element_count(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = (i + 0.3F) * 8 / values.size() - 4;
    std::shuffle(values.begin(), values.end(), std::mt19937(1));
    x = Tensor::of(shape, values);
    return input("x", {shape.begin(), shape.end()});
  }
  std::string weights(const Shape& shape) { return constant(random.normal(shape, 0.3F)); }

  /// The output, the input's gradient, then those of the learned constants in their own order.
  std::vector<Tensor> train_pass(const Graph& graph, bool bfloat16, ThreadPool& threads) {
    const TrainingForm form = training_form(graph, bfloat16);
    Graph forward = with_learned_inputs(form);
    learned = form.learned;
    std::vector<Tensor> inputs{x};
    for (const Learned& one : learned)
      inputs.push_back(permuted(graph.constants.at(one.name), one.perm));
    std::vector<std::string> names;
    for (const Port& port : forward.inputs) names.push_back(port.name);
    const std::string output = forward.outputs[0].name;
    seed = forward.constants["seed"] = Random(7).normal(infer_types(forward).at(output).shape());
    Session session(Model::of_lowered(add_gradients(forward, {{output, "seed"}}, names)), threads);
    std::vector<Tensor> results;
    for (const Tensor& result : session.run(inputs)) {
      const int64_t index = std::ssize(results) - 2;
      results.push_back(
          permuted(result, index < 0 ? Shape{} : inverse_permutation(learned[index].perm)));
    }
    return results;
  }

  void check(const std::string& output, size_t constants, float distance = 2e-3F) {
    const Graph graph = simplify(build({output}));
    const std::vector<Tensor> results = train_pass(graph, false, pool);
    ASSERT_EQ(learned.size(), constants);
    const auto run = [&](const Graph& model, const Tensor& at) {
      return Session(Model(model), pool).run({&at, 1})[0].copy();
    };
    EXPECT_GT(sqnr_db(results[0], run(graph, x)), 90);
    for (size_t i = 0; i <= learned.size(); ++i) {
      const Tensor& gradient = results[i + 1];
      const Tensor direction = random.uniform(gradient.shape());
      const auto loss = [&](float step) {
        if (i == 0) return inner(run(graph, moved(x, direction, step)), seed);
        Graph changed = graph;
        Tensor& value = changed.constants.at(learned[i - 1].name);
        value = moved(value, direction, step);
        return inner(run(changed, x), seed);
      };
      const double slope = (loss(distance) - loss(-distance)) / (2 * distance);
      EXPECT_NEAR(inner(gradient, direction), slope, 0.01 * std::sqrt(inner(gradient, gradient)))
          << "of " << (i == 0 ? "x" : learned[i - 1].name) << " through " << output;
    }
  }

  Random random;
  ThreadPool pool{2};
  Tensor x;
  Tensor seed;
  std::vector<Learned> learned;
};

TEST_F(Gradient, OfConvolutionsOfEveryGeometry) {
  struct Case {
    Shape input, filters;
    NameMap<Attribute> attributes;
  };
  const std::vector<Case> cases{
      {{2, 19, 7, 9}, {70, 19, 3, 3}, {{"pads", Ints{1, 1, 1, 1}}}},
      {{1, 8, 9, 6}, {9, 8, 3, 3}, {{"pads", Ints{0, 2, 1, 0}}}},
      {{3, 3, 8, 8}, {10, 3, 3, 3}, {{"pads", Ints{1, 1, 1, 1}}}},
      {{2, 5, 11, 8}, {6, 5, 3, 2}, {{"strides", Ints{2, 3}}, {"pads", Ints{1, 0, 0, 1}}}},
      {{1, 4, 9, 9},
       {4, 4, 3, 3},
       {{"dilations", Ints{2, 3}}, {"auto_pad", std::string("SAME_UPPER")}}},
      {{2, 67, 3, 3}, {5, 67, 1, 1}, {}},
      {{2, 6, 5, 5}, {7, 6, 1, 1}, {{"strides", Ints{2, 2}}}},
      {{2, 16, 5, 5}, {18, 8, 3, 3}, {{"group", 2}, {"pads", Ints{1, 1, 1, 1}}}},
      {{2, 3, 7, 5}, {6, 1, 3, 3}, {{"group", 3}, {"strides", Ints{2, 1}}}},
      {{2, 21, 7, 6},
       {21, 1, 3, 5},
       {{"group", 21}, {"strides", Ints{2, 1}}, {"pads", Ints{1, 2, 1, 2}}}},
      {{2, 4, 13}, {5, 4, 3}, {{"pads", Ints{1, 1}}}},
      {{1, 1, 6, 6}, {1, 1, 3, 3}, {}},
      {{3, 2, 24, 24}, {3, 2, 1, 1}, {}},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(shape_text(one.input) + shape_text(one.filters));
    static_cast<GraphBuilder&>(*this) = GraphBuilder();
    check(op("Conv", {image(one.input), weights(one.filters), weights({one.filters[0]})},
             one.attributes),
          2, 0.1F);
  }
}

TEST_F(Gradient, OfMatrixProducts) {
  const auto in = image({2, 3, 5});
  check(op("Add", {op("MatMul", {in, weights({5, 7})}), weights({7})}), 2);
  check(op("Gemm", {op("Flatten", {in}), weights({4, 15}), weights({4})}, {{"transB", 1}}), 2);
  check(op("MatMul", {in, op("Transpose", {in}, {{"perm", Ints{0, 2, 1}}})}), 0);
  const auto vector = op("ReduceMean", {in, ints({0, 1})}, {{"keepdims", 0}});
  check(op("MatMul", {in, vector}), 0);
  check(op("MatMul", {vector, op("Transpose", {in}, {{"perm", Ints{0, 2, 1}}})}), 0);
}

TEST_F(Gradient, OfActivationsAndArithmetic) {
  const auto in = image({2, 3, 4, 5});
  for (const char* name :
       {"Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh", "Exp", "Neg", "Gelu",
        "Abs", "Erf", "Softplus", "Elu", "Selu", "Softmax", "LogSoftmax"}) {
    check(op(name, {in}), 0);
  }
  check(op("Clip", {in, scalar(-1), scalar(2)}), 0);
  const auto positive = op("Exp", {op("ReduceMean", {in, ints({1, 3})})});
  for (const char* name : {"Sqrt", "Log", "Reciprocal"}) check(op(name, {positive}), 0);
  check(op("Gelu", {in}, {{"approximate", std::string("tanh")}}), 0);
  check(op("PRelu", {in, positive}), 0);
  check(op("Where", {op("Less", {weights({3, 1, 5}), scalar(0)}), in, positive}), 0);
  check(op("LayerNormalization", {in, weights({4, 5}), weights({4, 5})}, {{"axis", 2}}), 2);
  check(op("Pow", {in, scalar(3)}), 0);
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Min", "Max"})
    check(op(name, {in, positive}), 0);
}

TEST_F(Gradient, OfPoolsAndReductions) {
  const auto in = image({2, 3, 6, 7});
  const NameMap<Attribute> window{{"kernel_shape", Ints{3, 3}},
                                  {"strides", Ints{2, 2}},
                                  {"pads", Ints{1, 1, 1, 1}},
                                  {"ceil_mode", 1}};
  check(op("MaxPool", {in}, window), 0);
  check(op("AveragePool", {in}, window), 0);
  NameMap<Attribute> padded = window;
  padded["count_include_pad"] = 1;
  check(op("AveragePool", {in}, padded), 0);
  check(op("GlobalAveragePool", {in}), 0);
  check(op("GlobalMaxPool", {in}), 0);
  for (const char* name : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}) {
    check(op(name, {in, ints({1, -1})}, {{"keepdims", 0}}), 0);
  }
}

TEST_F(Gradient, OfOperatorsThatMoveElements) {
  const auto in = image({2, 6, 5});
  check(op("Transpose", {in}), 0);
  check(op("Concat", {in, op("Tanh", {in})}, {{"axis", -2}}), 0);
  check(op("Slice", {in, ints({4, 1}), ints({0, 4}), ints({1, 2}), ints({-2, 1})}), 0);
  check(op("Pad", {in, ints({0, 1, 2, 0, 2, 1}), scalar(3)}), 0);
  check(op("Pad", {in, ints({0, 1, 2, 0, 2, 1})}, {{"mode", std::string("reflect")}}), 0);
  check(op("Gather", {in, ints({1, -1, 1})}, {{"axis", 1}}), 0);
  check(op("Expand", {op("Unsqueeze", {in, ints({1})}), ints({2, 3, 6, 5})}), 0);
  check(op("Tile", {in, ints({1, 2, 3})}), 0);
  check(op("Resize", {in, "", "", ints({2, 6, 12})}), 0);
  add({"Split", {in, ints({2, 4})}, {"first", "second"}, {{"axis", 1}}});
  check("second", 0);
}

TEST_F(Gradient, OfAResidualBlockWithSharedWeightsAndAGate) {
  const auto in = image({2, 8, 4, 4});
  const auto shared = weights({8, 8, 3, 3});
  const auto conv = [&](const std::string& from) {
    return op("Conv", {from, shared}, {{"pads", Ints{1, 1, 1, 1}}});
  };
  const auto sum = op("Add", {conv(op("Tanh", {conv(in)})), in});
  const auto gate = op("Sigmoid", {op("GlobalAveragePool", {sum})});
  check(op("Mul", {op("Mul", {sum, gate}), weights({8, 1, 1})}), 2, 5e-4F);
}

TEST_F(Gradient, IsTheSameOnAnyNumberOfThreadsAndCloseInBfloat16) {
  const Graph graph =
      build({op("Conv", {image({3, 9, 55, 55}), weights({11, 9, 3, 3}), weights({11})},
                {{"pads", Ints{1, 1, 1, 1}}})});
  ThreadPool one(1);
  ThreadPool three(3);
  const std::vector<Tensor> exact = train_pass(graph, false, one);
  const std::vector<Tensor> alone = train_pass(graph, true, one);
  const std::vector<Tensor> together = train_pass(graph, true, three);
  for (size_t i = 0; i < exact.size(); ++i) {
    EXPECT_TRUE(identical(together[i], alone[i]));
    EXPECT_GT(sqnr_db(alone[i], exact[i]), 33);
  }
  check(graph.outputs[0].name, 2, 0.1F);
}

TEST_F(Gradient, PassesStraightThroughRoundingButNotTheClamp) {
  x = Tensor::vector<float>({-3, -0.4F, 0.2F, 1.3F, 9});
  const Graph graph = build({op(std::string(kFakeQuantizeOp), {input("x", {5}), scalar(0.5F)},
                                {{"lowest", -2.0F}, {"highest", 5.0F}})});
  const std::vector<Tensor> results = train_pass(graph, false, pool);
  const std::vector<float> dy = seed.to_vector<float>();
  EXPECT_TRUE(all_close(results[0], Tensor::vector<float>({-1, -0.5F, 0, 1.5F, 2.5F})));
  EXPECT_TRUE(all_close(results[1], Tensor::vector<float>({0, dy[1], dy[2], dy[3], 0})));
  const Tensor of_scale = Tensor::vector<float>({-2, -0.2F, -0.4F, 0.4F, 5});
  EXPECT_NEAR(results[2].values<float>()[0], inner(of_scale, seed), 1e-5);
}

TEST_F(Gradient, NamesTheNodeThatHasNone) {
  const auto in = image({4});
  const Graph graph = build({op("Pow", {scalar(2), in}, {}, "power")});
  EXPECT_TRUE(
      rejects([&] { train_pass(graph, false, pool); }, "power (Pow): Bitfold cannot train"));
}

}  // namespace
}  // namespace bitfold::test
