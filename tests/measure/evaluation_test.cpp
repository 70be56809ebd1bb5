#include "measure/evaluation.h"

#include <gmock/gmock.h>

#include "measure/value_errors.h"
#include "support/compare.h"
#include "support/graph_builder.h"
#include "support/memory_dataset.h"
#include "support/random.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Its two class scores are its inputs, plus `shift` for class 1.
Graph shifted_scores(float shift, const Dim& batch = Dim::symbol("batch")) {
  GraphBuilder b;
  const auto offsets = b.constant(Tensor::vector<float>({0, shift}));
  return b.build({b.op("Add", {b.input("x", {batch, 2}), offsets}, {}, "y")});
}

/// Class 0 leads by 3, 1, 1, 1 and -1.
Tensor five_samples() {
  return Tensor::of<float>({5, 2}, {3, 0, 1, 0, 1, 0, 1, 0, 0, 1});
}

class Evaluate : public testing::Test {
 protected:
  ThreadPool pool{1};
};

TEST_F(Evaluate, CountsRightAnswers) {
  const Evaluation result =
      evaluate(Model(shifted_scores(0)), MemoryDataset(five_samples(), {0, 0, 0, 1, 1}), pool);
  EXPECT_EQ(result.samples, 5);
  EXPECT_EQ(result.accuracy, 80);
  EXPECT_THAT(result.warnings, testing::IsEmpty());
}

TEST_F(Evaluate, PairsTheAnswersOfTwoModelsAndIgnoresWhatFillsAFixedBatch) {
  for (const int64_t batch : {1, 4, 5}) {
    const Evaluation result = compare(shifted_scores(2, batch), shifted_scores(0, batch),
                                      MemoryDataset(five_samples(), {0, 0, 0, 1, 1}, batch), pool);
    const Comparison against = result.against.value_or(Comparison{});
    const AccuracyDrop drop = against.drop.value_or(AccuracyDrop{});
    EXPECT_EQ(result.accuracy, 60);
    EXPECT_EQ(drop.reference_accuracy, 80);
    EXPECT_EQ(drop.points, 20);
    EXPECT_EQ(drop.interval.high, paired_interval(2, 1, 5).high);
    EXPECT_EQ(against.agreement, 40);
    EXPECT_NEAR(against.min_sqnr_db, 10 * std::log10(13.0 / 20), 1e-9);
  }
}

TEST_F(Evaluate, WarnsOfAccuracyNearChance) {
  const MemoryDataset data(five_samples(), {1, 1, 0, 0, 0});
  EXPECT_THAT(compare(shifted_scores(0), shifted_scores(0), data, pool).warnings,
              ElementsAre(HasSubstr("the float model scores 40.0%, near chance")));
}

TEST_F(Evaluate, RejectsALabelThatIsNoClass) {
  for (const int64_t label : {-1, 2}) {
    const MemoryDataset data(five_samples(), {0, 0, label, 0, 0});
    EXPECT_TRUE(rejects([&] { evaluate(Model(shifted_scores(0)), data, pool); }, "0 to 1"));
  }
}

TEST_F(Evaluate, RejectsAFloatModelWithOtherOutputs) {
  GraphBuilder b;
  const auto x = b.input("x", {Dim::symbol("batch"), 2});
  const auto doubled = b.op("Concat", {x, x}, {{"axis", 1}});
  const MemoryDataset data(five_samples());
  EXPECT_TRUE(
      rejects([&] { compare(shifted_scores(0), b.build({doubled}), data, pool); }, "[5, 4]"));
  EXPECT_TRUE(rejects(
      [&] {
        compare(shifted_scores(0), b.build({doubled, x}), data, pool);
      },
      "outputs"));
}

/// Large boxes and small scores, concatenated and then transposed.
Graph boxes_and_scores(float score_gain) {
  GraphBuilder b;
  const auto x = b.input("x", {Dim::symbol("batch"), 2, 3});
  const auto boxes = b.op("Mul", {x, b.scalar(1000)}, {}, "boxes");
  const auto scores = b.op("Mul", {x, b.scalar(score_gain)}, {}, "scores");
  const auto both = b.op("Concat", {boxes, scores}, {{"axis", 1}});
  return b.build({b.op("Transpose", {both}, {{"perm", Ints{0, 2, 1}}}, "y")});
}

TEST_F(Evaluate, MeasuresEachConcatenatedPart) {
  const MemoryDataset data(Random().normal({20, 2, 3}), std::vector<int64_t>(20));
  const Evaluation result = compare(boxes_and_scores(2.2F), boxes_and_scores(2), data, pool);
  const Comparison against = result.against.value_or(Comparison{});
  ASSERT_EQ(against.outputs.size(), 3);
  EXPECT_GT(against.outputs[0].sqnr_db, 70);
  EXPECT_EQ(against.outputs[1].sqnr_db, kMaxSqnrDb);
  EXPECT_EQ(against.outputs[2].label(), "y (part scores)");
  EXPECT_NEAR(against.min_sqnr_db, 20, 1e-3);
  EXPECT_FALSE(against.agreement);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("labels are ignored")));
}

TEST_F(Evaluate, MeasuresInnerValues) {
  const std::vector<std::string> values = {"scores", "boxes"};
  const std::vector<ErrorSums> errors =
      value_errors({boxes_and_scores(2), values}, {boxes_and_scores(2.2F), values},
                   MemoryDataset(Random().normal({4, 2, 3})), pool);
  EXPECT_NEAR(errors[0].sqnr_db(), 20, 1e-3);
  EXPECT_EQ(errors[1].sqnr_db(), kMaxSqnrDb);
}

}  // namespace
}  // namespace bitfold::test
