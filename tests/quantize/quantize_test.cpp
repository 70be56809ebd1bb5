#include <numeric>
#include <set>

#include "quantize/budget.h"
#include "quantize/network.h"
#include "quantize/samples.h"

namespace bitfold::test {
namespace {

using testing::HasSubstr;

class Quantize : public Network {
 protected:
  Graph small_model() { return build({conv(relu(conv("x", 4, 8)), 8, 3)}); }
};

TEST_F(Quantize, GivesTheEvidenceForTheBytesThatItReturns) {
  Graph graph = small_model();
  graph.metadata["author"] = "someone";
  options.timing_seconds = 0.001;
  options.batch = 3;
  const QuantizeResult result = quantized(graph);
  const Graph written = parse_onnx(result.bytes);
  const Evaluation again = compare(written, graph, *held_out, pool);
  EXPECT_EQ(result.metric, "sqnr_db");
  EXPECT_EQ(result.after, again.against.value_or(Comparison{}).min_sqnr_db);
  EXPECT_EQ(result.within_budget, true);
  EXPECT_EQ(result.budget.min_sqnr_db, 20);
  EXPECT_EQ(result.bytes_after, result.bytes.size());
  EXPECT_EQ(result.latency.value_or(LatencyChange{}).batch, 3);
  EXPECT_EQ(written.metadata.at("bitfold.format"), "1");
  EXPECT_EQ(written.metadata.at("author"), "someone");
  ASSERT_EQ(result.layers.size(), 2);
  EXPECT_NEAR(result.layers[1].sqnr_db.value_or(0), least_sqnr(result), 1e-3);
  EXPECT_NEAR(result.layers[0].sqnr_db.value_or(0), 40, 5);
}

TEST_F(Quantize, EveryCalibratorGivesTheSameFileAtAnyThreadCount) {
  const Graph graph = small_model();
  ThreadPool one(1);
  for (const Calibrator calibrator :
       {Calibrator::kMinMax, Calibrator::kPercentile, Calibrator::kKl, Calibrator::kMse}) {
    options.calibrator = calibrator;
    const QuantizeResult result = quantized(graph);
    EXPECT_GT(least_sqnr(result), 30);
    EXPECT_TRUE(identical(result.bytes.model,
                          quantize(graph, 0, calibration, held_out, options, one).bytes.model));
  }
}

TEST_F(Quantize, WithoutDataQuantizesWeightsOnlyAndSaysSo) {
  const Graph graph = small_model();
  const QuantizeResult result = quantize(graph, 0, nullptr, nullptr, options, pool);
  const Graph written = parse_onnx(result.bytes);
  EXPECT_EQ(result.scheme, "weight-only");
  EXPECT_FALSE(result.within_budget.has_value());
  EXPECT_THAT(result.warnings, testing::ElementsAre(HasSubstr("unverified")));
  EXPECT_THAT(ops_of(written),
              testing::ElementsAre("DequantizeLinear", "Conv", "Relu", "DequantizeLinear", "Conv"));
  const Tensor x = random.normal({2, 4, 8, 8});
  EXPECT_GT(sqnr_db(output_of(written, x), output_of(graph, x)), 40);
}

TEST_F(Quantize, AMissedBudgetSaysWhatWouldMeetIt) {
  const Graph graph = small_model();
  options.scheme = Scheme::kStatic;
  options.budget.min_sqnr_db = least_sqnr(quantized(graph)) + 1;
  EXPECT_THAT(over_budget_message(graph), HasSubstr("--scheme auto meets the budget"));
  options.budget.min_sqnr_db = 100;
  EXPECT_THAT(over_budget_message(graph), testing::ContainsRegex("required. --min-sqnr 3. would"));
}

TEST_F(Quantize, NoBudgetReturnsABadResultAndSaysSo) {
  const Graph graph = small_model();
  held_out = std::make_shared<MemoryDataset>(random.normal({8, 4, 8, 8}, 100));
  options.scheme = Scheme::kStatic;
  EXPECT_THAT(over_budget_message(graph), HasSubstr("20 are required"));
  options.no_budget = true;
  EXPECT_EQ(quantized(graph).within_budget, false);
}

TEST_F(Quantize, ALimitOnAccuracyDoesNotExcuseWhatAccuracyDoesNotScore) {
  const auto scores = classifier(relu(conv("x", 4, 8)), 8, 2);
  const auto part = op("Flatten", {op("GlobalMaxPool", {through_offset("x", 4)})}, {}, "part");
  held_out = std::make_shared<MemoryDataset>(random.normal({4, 4, 8, 8}), Ints{0, 1, 0, 1});
  options.scheme = Scheme::kStatic;
  options.budget.max_drop = 100;
  const auto joined = op("Concat", {scores, part}, {{"axis", 1}});
  EXPECT_THAT(over_budget_message(build({scores, part})),
              HasSubstr("part, which accuracy does not"));
  EXPECT_THAT(over_budget_message(build({joined})), HasSubstr("), which accuracy does not"));
  EXPECT_EQ(quantized(build({scores})).within_budget, true);
}

TEST_F(Quantize, RejectsModelsThatItCannotImprove) {
  Graph written = parse_onnx(quantized(small_model()).bytes);
  EXPECT_TRUE(rejects([&] { quantized(written); }, "already quantized"));
  written.metadata.clear();
  EXPECT_TRUE(rejects([&] { quantized(written); }, "already quantized"));
  EXPECT_TRUE(rejects([&] { quantized(build({relu("x")})); }, "nothing to quantize"));
}

TEST_F(Quantize, RejectsOptionsThatTheDataCannotServe) {
  const Graph graph = small_model();
  const auto with = [&](const QuantizeOptions& given, const std::shared_ptr<const Dataset>& data) {
    return [&] { quantize(graph, 0, data, nullptr, given, pool); };
  };
  EXPECT_TRUE(rejects(with({.scheme = Scheme::kStatic}, nullptr), "give --data"));
  EXPECT_TRUE(rejects(with({.budget = {.min_sqnr_db = 20}}, nullptr), "without samples"));
  EXPECT_TRUE(rejects(with({.budget = {.max_drop = 1}}, calibration), "labelled"));
  EXPECT_TRUE(rejects(with({.budget = {.max_drop = -1}}, calibration), "0 to 100"));
  EXPECT_TRUE(rejects(with({}, samples(1)), "too few samples"));
}

TEST_F(Quantize, RejectsAFloatModelThatOverflows) {
  const auto huge = op("Exp", {op("Mul", {"x", scalar(1000)})}, {}, "huge");
  EXPECT_TRUE(rejects([&] { quantized(build({conv(huge, 4, 2)})); }, "'huge'"));
}

TEST_F(Quantize, HoldsOutASeededShareThatItDoesNotCalibrateOn) {
  std::vector<int64_t> numbers(1300);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto data = std::make_shared<MemoryDataset>(Tensor::vector(numbers), numbers);
  const auto members = [&](const std::shared_ptr<const Dataset>& part) {
    std::set<int64_t> found;
    for_each_batch(*part, pool, [&](const Batch& batch) {
      found.insert(batch.labels.begin(), batch.labels.end());
    });
    return found;
  };
  const SampleSplit split = split_samples(data, nullptr, {}, pool);
  std::set<int64_t> all = members(split.held_out);
  EXPECT_EQ(all.size(), 1000);
  EXPECT_EQ(all, members(split_samples(data, nullptr, {}, pool).held_out));
  EXPECT_NE(all, members(split_samples(data, nullptr, {.seed = 1}, pool).held_out));
  EXPECT_EQ(split.calibration->size(), 300);
  all.merge(members(split.calibration));
  EXPECT_EQ(all.size(), 1300);
}

Evaluation evaluation_with(int64_t samples, int64_t lost) {
  const double points = 100.0 * static_cast<double>(lost) / static_cast<double>(samples);
  return {samples, 90 - points,
          Comparison{.drop = AccuracyDrop{90, points, paired_interval(lost, 0, samples)}}};
}

TEST(Budget, IsAccuracyOnlyWithAThousandLabels) {
  EXPECT_EQ(effective_budget({}, evaluation_with(1000, 0)).max_drop, 0.5);
  EXPECT_FALSE(effective_budget({}, evaluation_with(1000, 0)).min_sqnr_db);
  EXPECT_EQ(effective_budget({}, evaluation_with(999, 0)).min_sqnr_db, 20);
  EXPECT_FALSE(effective_budget({.min_sqnr_db = 5}, evaluation_with(1000, 0)).max_drop);
}

TEST(Budget, JudgesTheDropAndWarnsWhenItsIntervalStraddlesTheLimit) {
  const Budget budget{.max_drop = 0.5};
  EXPECT_FALSE(budget_miss(budget, evaluation_with(1000, 5)));
  EXPECT_TRUE(sample_size_warning(budget, evaluation_with(1000, 5)));
  EXPECT_FALSE(sample_size_warning(budget, evaluation_with(10'000, 5)));
  EXPECT_TRUE(budget_miss(budget, evaluation_with(10'000, 73)));
  EXPECT_EQ(loosened_budget(budget, evaluation_with(10'000, 73)), "--max-drop 0.8");
}

}  // namespace
}  // namespace bitfold::test
