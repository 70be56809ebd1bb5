#include "measure/latency.h"

#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/graph_builder.h"

namespace bitfold::test {
namespace {

std::vector<Port> image_and_tokens() {
  return {{"image", {DType::kFloat32, Dims{Dim::symbol("batch"), 3}}},
          {"tokens", {DType::kInt64, Dims{Dim::symbol("batch"), Dim::symbol("length")}}}};
}

TEST(SeededInputs, TakeTheGivenSizesAndRepeat) {
  const InputSizes sizes{.batch = 2, .shapes = {{"tokens", {2, 7}}}};
  const std::vector<Tensor> inputs = seeded_inputs(image_and_tokens(), sizes);
  EXPECT_TRUE(same_type(inputs[0], Tensor(DType::kFloat32, {2, 3})));
  EXPECT_TRUE(same_type(inputs[1], Tensor(DType::kInt64, {2, 7})));
  EXPECT_TRUE(identical(inputs[0], seeded_inputs(image_and_tokens(), sizes)[0]));
  EXPECT_FALSE(identical(inputs[0], seeded_inputs(image_and_tokens(), sizes, 1)[0]));
}

TEST(SeededInputs, RejectSizesThatAreMissingOrWrong) {
  const auto with = [](const InputSizes& sizes) {
    return [=] { seeded_inputs(image_and_tokens(), sizes); };
  };
  EXPECT_TRUE(rejects(with({}), "--shape tokens="));
  EXPECT_TRUE(rejects(with({.shapes = {{"text", {1}}}}), "no input 'text'"));
  EXPECT_TRUE(rejects(with({.shapes = {{"image", {1, 4}}}}), "does not fit"));
  EXPECT_TRUE(rejects(with({.batch = int64_t{1} << 40}), "too large"));
  const std::vector<Port> fixed = {{"x", ValueType::of(DType::kFloat32, {1, 3})}};
  EXPECT_TRUE(rejects([&] { seeded_inputs(fixed, {.batch = 8}); }, "--batch 8"));
}

TEST(MeasureLatency, KeepsToTheLimitsOnRuns) {
  GraphBuilder b;
  const Graph graph = b.build({b.op("Sigmoid", {b.op("Tanh", {b.input("x", {1, 256})})})});
  ThreadPool pool(1);
  Session session(Model(graph), pool);
  const std::vector<Tensor> inputs = seeded_inputs(graph.inputs, {});
  EXPECT_EQ(measure_latency(session, inputs, {.seconds = 0, .min_runs = 3}).runs, 3);
  const Latency latency = measure_latency(session, inputs, {.seconds = 1000, .max_runs = 20});
  EXPECT_EQ(latency.runs, 20);
  EXPECT_LE(latency.min_ms, latency.median_ms);
  EXPECT_LE(latency.median_ms, latency.p90_ms);
  EXPECT_GT(latency.p90_ms, 0);
  EXPECT_EQ(median_step_seconds(session, inputs, {.seconds = 0}).size(),
            session.steps(inputs).size());
}

}  // namespace
}  // namespace bitfold::test
