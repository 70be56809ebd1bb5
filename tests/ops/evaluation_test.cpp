// Values are checked against ONNX Runtime in tests/e2e. These are the cases that it cannot judge.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <limits>

#include "ops/broadcast.h"
#include "ops/registry.h"
#include "support/compare.h"
#include "support/evaluate.h"
#include "support/graph_builder.h"
#include "support/random.h"

namespace bitfold::test {
namespace {

Tensor result_of(const std::string& op, const std::vector<Tensor>& inputs,
                 const NameMap<Attribute>& attributes = {}) {
  GraphBuilder b;
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const Tensor& input : inputs) names.push_back(b.constant(input));
  return evaluate(b.build({b.op(op, names, attributes)}), {})[0];
}

/// Where an array that is broadcast to `to` holds the element of a row-major index, the slow way.
int64_t broadcast_offset(const Shape& from, const Shape& to, int64_t index) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= from.size(); ++back) {
    const int64_t size = from[from.size() - back];
    offset += index % to[to.size() - back] % size * stride;
    index /= to[to.size() - back];
    stride *= size;
  }
  return offset;
}

TEST(BroadcastLoop, PairsEachElementOnceOnAnyNumberOfThreads) {
  Random random;
  ThreadPool pool(3);
  for (int trial = 0; trial < 60; ++trial) {
    Shape a;
    Shape b;
    Shape y;
    for (int axis = 0; axis < trial % 5; ++axis) {
      const int64_t choice = random.integer(0, 2);
      y.push_back(random.integer(1, 24));
      a.push_back(choice == 0 ? 1 : y.back());
      b.push_back(choice == 1 ? 1 : y.back());
    }
    std::atomic<int64_t> right = 0;
    BroadcastLoop(a, b).for_each(pool, [&](int64_t a_offset, bool a_repeated, int64_t b_offset,
                                           bool b_repeated, int64_t y_offset, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        right += a_offset + (a_repeated ? 0 : i) == broadcast_offset(a, y, y_offset + i) &&
                 b_offset + (b_repeated ? 0 : i) == broadcast_offset(b, y, y_offset + i);
      }
    });
    EXPECT_EQ(right, element_count(y)) << shape_text(a) << shape_text(b);
  }
}

TEST(BroadcastLoop, MergesAxesIntoLongRuns) {
  ThreadPool pool(1);
  std::vector<int64_t> counts;
  BroadcastLoop({2, 3, 7, 7}, {3, 1, 1})
      .for_each(pool,
                [&](int64_t, bool, int64_t, bool, int64_t, int64_t n) { counts.push_back(n); });
  EXPECT_EQ(counts, std::vector<int64_t>(6, 49));
}

TEST(Evaluation, IntegersWrapAround) {
  using Limits = std::numeric_limits<int32_t>;
  const Tensor least = Tensor::scalar(Limits::min());
  EXPECT_TRUE(
      identical(result_of("Add", {Tensor::scalar(Limits::max()), Tensor::scalar(1)}), least));
  EXPECT_TRUE(identical(result_of("Div", {least, Tensor::scalar(-1)}), least));
  EXPECT_TRUE(identical(result_of("Neg", {least}), least));
}

TEST(Evaluation, RejectsValuesThatHaveNoResult) {
  const Tensor floats = Tensor::zeros(DType::kFloat32, {3});
  const auto fails = [](const std::string& op, const std::vector<Tensor>& inputs,
                        const char* text) { return rejects([&] { result_of(op, inputs); }, text); };
  EXPECT_TRUE(fails("Div", {Tensor::scalar(1), Tensor::scalar(0)}, "divided by zero"));
  EXPECT_TRUE(fails("Gather", {floats, Tensor::scalar(3)}, "index 3 is out of range"));
  EXPECT_TRUE(fails("Gather", {floats, Tensor::scalar(-4)}, "index -4 is out of range"));
  EXPECT_TRUE(fails("Sigmoid", {floats.cast(DType::kFloat16)}, "not float16"));
  EXPECT_TRUE(fails("Transpose", {Tensor::zeros(DType::kInt4, {2, 2})}, "cannot move int4"));
}

TEST(Evaluation, ReshapingSharesTheElements) {
  const Tensor x = Random().normal({2, 1, 3});
  EXPECT_EQ(result_of("Flatten", {x}).data(), x.data());
  EXPECT_EQ(result_of("Squeeze", {x}).data(), x.data());
  EXPECT_EQ(result_of("Transpose", {x}, {{"perm", Ints{1, 0, 2}}}).data(), x.data());
}

/// Nodes made at random, most of them malformed, with numbers at the edges of their ranges.
class RandomNodes {
 public:
  Graph next(std::string_view op) {
    GraphBuilder b;
    Node node{std::string(op), {b.constant(array())}, {"y"}};
    for (int64_t i = random_.integer(0, 4); i > 0; --i) {
      const int64_t kind = random_.integer(0, 6);
      node.inputs.push_back(kind == 0 ? ""
                                      : b.constant(kind < 3 ? array() : Tensor::vector(list())));
    }
    if (op == "Split" && random_.integer(0, 1) == 0) node.outputs.emplace_back("z");
    for (const char* name : {"axis", "keepdims", "allowzero", "start", "end", "to", "transB"}) {
      if (random_.integer(0, 1) == 0) node.attributes[name] = number();
    }
    for (const char* name : {"perm", "kernel_shape", "pads", "strides"}) {
      if (random_.integer(0, 2) == 0) node.attributes[name] = list();
    }
    node.attributes["mode"] =
        std::array{"constant", "edge", "reflect", "wrap"}[random_.integer(0, 3)];
    b.add(node);
    return b.build({"y"});
  }

 private:
  int64_t number() {
    using Limits = std::numeric_limits<int64_t>;
    const int64_t kind = random_.integer(0, 19);
    if (kind < 2) return kind == 0 ? Limits::min() : Limits::max();
    return random_.integer(-2, 3);
  }
  Ints list() {
    Ints values(random_.integer(0, 2) << random_.integer(0, 1));
    for (int64_t& value : values) value = number();
    return values;
  }
  Tensor array() {
    Shape shape(random_.integer(0, 4));
    for (int64_t& size : shape) size = random_.integer(0, 9) == 0 ? 0 : random_.integer(1, 3);
    return random_.integers(random_.integer(0, 2) == 0 ? DType::kInt64 : DType::kFloat32, shape, -2,
                            3);
  }

  Random random_;
};

TEST(Evaluation, GivesAResultOrRejectsAnyNode) {
  RandomNodes nodes;
  int results = 0;
  for (const Operator& op : all_operators()) {
    if ((op.bind == nullptr && op.evaluate == nullptr) || op.name.starts_with("bitfold.")) continue;
    for (int trial = 0; trial < 400; ++trial) {
      try {
        results += std::ssize(evaluate(nodes.next(op.name), {}));
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::kBadInput) << error.what();
      }
    }
  }
  EXPECT_GT(results, 2000);
}

}  // namespace
}  // namespace bitfold::test
