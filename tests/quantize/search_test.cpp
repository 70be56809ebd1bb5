#include "quantize/allocation.h"
#include "quantize/network.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Ladder ladder_of(const std::vector<std::pair<double, double>>& costs_and_loads) {
  Ladder ladder;
  for (const auto& [cost, load] : costs_and_loads) ladder.push_back({.cost = cost, .load = load});
  return ladder;
}

TEST(Allocation, RaisesWhereTheMostLoadGoesForTheCost) {
  const std::vector ladders = {ladder_of({{1, 8}, {2, 2}, {3, 0.5}}),
                               ladder_of({{10, 8}, {20, 2}, {30, 0.5}})};
  EXPECT_EQ(total_cost(allocate_rungs(ladders, 16)), 11);
  EXPECT_EQ(total_cost(allocate_rungs(ladders, 9)), 13);
  EXPECT_EQ(total_cost(allocate_rungs(ladders, 4)), 22);
  EXPECT_EQ(total_load(allocate_rungs(ladders, 0)), 1);
}

TEST(Allocation, TakesBackCheapRaisesThatALargeOneMadeNeedless) {
  const std::vector ladders = {ladder_of({{1, 0.5}, {1.1, 0}}), ladder_of({{10, 5}, {20, 0}})};
  const Allocation allocation = allocate_rungs(ladders, 1);
  EXPECT_EQ(allocation[0].cost, 1);
  EXPECT_EQ(allocation[1].cost, 20);
}

class Search : public Network {
 protected:
  Graph chain() { return build({conv(relu(conv(relu(conv("x", 4, 32)), 32, 64)), 64, 8)}); }

  Graph chain_with_offset() { return build({conv(relu(through_offset("x", 4)), 8, 8)}); }

  static std::vector<int> each(const QuantizeResult& result, int LayerResult::*bits) {
    std::vector<int> values;
    for (const LayerResult& layer : result.layers) values.push_back(layer.*bits);
    return values;
  }

  static SearchReport report_of(const QuantizeResult& result) {
    return result.search.value_or(SearchReport{});
  }
};

TEST_F(Search, StopsAtInt8WhereThatFits) {
  const QuantizeResult result = quantized(chain());
  EXPECT_EQ(result.scheme, "static");
  EXPECT_EQ(report_of(result).trials, 1);
  EXPECT_EQ(result.calibration_samples + report_of(result).samples, calibration->size());
}

TEST_F(Search, RaisesOnlyTheLayerThatNeedsIt) {
  const QuantizeResult result = quantized(chain_with_offset());
  EXPECT_EQ(result.scheme, "mixed");
  EXPECT_THAT(each(result, &LayerResult::activation_bits), ElementsAre(8, testing::Gt(8), 8));
  EXPECT_THAT(result.layers[0].reason, IsEmpty());
  EXPECT_THAT(result.layers[1].reason, HasSubstr("8-bit activations"));
  EXPECT_GT(least_sqnr(result), 23);
}

TEST_F(Search, KeepsPinsAndNamesWhatMeetsTheBudgetWithoutThem) {
  options.act_bits = 8;
  EXPECT_THAT(over_budget_message(chain_with_offset()),
              HasSubstr("--scheme auto with nothing else pinned meets the budget"));
}

TEST_F(Search, NamesTheWidthThatMeetsTheBudget) {
  const Graph graph = chain();
  options.scheme = Scheme::kStatic;
  options.bits = 5;
  options.budget.min_sqnr_db = 0;
  options.budget.min_sqnr_db = least_sqnr(quantized(graph)) - 1;
  options.bits = 4;
  EXPECT_THAT(over_budget_message(graph), HasSubstr(". --bits 5 meets the budget"));
}

TEST_F(Search, ReturnsFloatRatherThanSomethingSlower) {
  options.budget.min_sqnr_db = 58;
  const QuantizeResult result = quantized(chain());
  EXPECT_THAT(each(result, &LayerResult::weight_bits), testing::Each(32));
  EXPECT_THAT(result.warnings, testing::Contains(HasSubstr("every layer in float")));
}

TEST_F(Search, ALooserBudgetGivesASmallerFileWithItsMargin) {
  const Graph graph = chain();
  int64_t bytes = quantized(graph).bytes_after;
  options.goal = Goal::kSize;
  for (const double decibels : {20, 8}) {
    options.budget.min_sqnr_db = decibels;
    const QuantizeResult result = quantized(graph);
    EXPECT_LT(result.bytes_after, 0.85 * static_cast<double>(bytes));
    EXPECT_NEAR(least_sqnr(result), decibels + 4.5, 2.5);
    bytes = result.bytes_after;
  }
}

TEST_F(Search, TheFileDependsOnNeitherThreadsNorHeldOutSamplesThatAcceptIt) {
  const Graph graph = chain();
  options.goal = Goal::kSize;
  ThreadPool one(1);
  EXPECT_TRUE(identical(quantized(graph).bytes.model,
                        quantize(graph, 0, calibration, samples(9), options, one).bytes.model));
}

TEST_F(Search, StepsBackWhenHeldOutSamplesRejectItsChoice) {
  const Graph graph = build({op("Conv", {relu(conv("x", 4, 8)), constant(filters({8, 8, 1, 1}))}),
                             op("Conv", {"x", constant(filters({2, 4, 1, 1}))})});
  // Far below the calibrated ranges, static activations have few codes.
  held_out = std::make_shared<MemoryDataset>(random.normal({8, 4, 8, 8}, 0.02F));
  options.budget.min_sqnr_db = 25;
  const QuantizeResult result = quantized(graph);
  EXPECT_GT(report_of(result).steps_back, 0);
  EXPECT_GE(least_sqnr(result), 25);
}

TEST_F(Search, SpareSamplesSteerSoThatCalibrationLosesNone) {
  options.calibration_samples = 40;
  const QuantizeResult result = quantized(chain());
  EXPECT_EQ(result.calibration_samples, 40);
  EXPECT_EQ(report_of(result).samples, 24);
}

}  // namespace
}  // namespace bitfold::test
