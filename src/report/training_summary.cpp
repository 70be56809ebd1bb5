// What is said of stages and epochs, as they end and in the summaries.
#include "report/summary.h"
#include "report/table.h"
#include "report/wording.h"

namespace bitfold {
namespace {

std::string score_text(const Evaluation& evaluation, double score) {
  return evaluation.accuracy ? fmt::format("{:.2f}%", score) : fmt::format("{:.1f} dB", score);
}

std::vector<std::string> cells_of(const Stage& stage) {
  const Evaluation& evaluation = stage.evaluation;
  return {stage.name,
          bytes_text(stage.bytes),
          score_text(evaluation, score_of(evaluation).value_or(0)),
          stage.simulated ? fmt::format("({} simulated)", score_text(evaluation, *stage.simulated))
                          : "",
          stage.within_budget ? "within the budget" : "over budget",
          stage.kept ? "kept" : ""};
}

std::vector<std::string> cells_of(const EpochResult& epoch) {
  const std::optional<double> score = score_of(epoch.evaluation);
  const std::optional<double> agreement = epoch.evaluation.against.value_or(Comparison{}).agreement;
  return {epoch.epoch == 0 ? "start" : fmt::format("epoch {}", epoch.epoch),
          epoch.loss ? fmt::format("loss {:.3g}", *epoch.loss) : "",
          score ? score_text(epoch.evaluation, *score) : "not scored",
          agreement ? fmt::format("{:.2f}% agree with the teacher", *agreement) : ""};
}

template <class Rows>
std::string table_of(const Rows& rows, std::string_view indent) {
  Table table("lrrlll");
  for (const auto& row : rows) table.add(cells_of(row));
  return table.text(indent);
}

std::string training_text(const TrainingReport& training) {
  std::string text = fmt::format(
      "Trained for {}: {} of {}, in {}", count_text(training.epochs, "epoch"),
      count_text(training.steps, "step"), count_text(training.batch, "sample"), training.precision);
  if (training.step_ms > 0) text += fmt::format(", {} each", milliseconds_text(training.step_ms));
  if (training.resumed_steps > 0) {
    text += fmt::format("; {} came from a checkpoint", count_text(training.resumed_steps));
  }
  return text + '\n';
}

}  // namespace

std::string line_of(const Stage& stage) {
  return table_of(std::span(&stage, 1), "");
}

std::string line_of(const EpochResult& epoch) {
  return table_of(std::span(&epoch, 1), "");
}

std::string stages_text(const QuantizeResult& result) {
  if (result.stages.empty()) return "";
  return fmt::format(
      "{}{}\nStages\n{}",
      result.pruned ? fmt::format("Pruned {:.1f}% of the weights\n", 100 * *result.pruned) : "",
      result.training ? training_text(*result.training) : "", table_of(result.stages, "  "));
}

std::string summary_of(const TrainResult& result) {
  const std::vector ends{result.epochs.front(), result.epochs.back()};
  return fmt::format("{}\nOn {}\n{}", training_text(result.training),
                     count_text(ends[0].evaluation.samples, "held-out sample"),
                     table_of(ends, "  "));
}

}  // namespace bitfold
