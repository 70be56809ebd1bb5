#include "quantize/stages.h"

#include <numeric>
#include <tuple>

#include "quantize/budget.h"
#include "quantize/simulation.h"

namespace bitfold {

Stages::Stages(QuantizeJob& job, std::shared_ptr<const Dataset> data,
               const QuantizeOptions& options)
    : job_(job),
      data_(std::move(data)),
      options_(options),
      steering_samples_(split_for_search(job.samples, options.seed).steering),
      steering_(job.model, *steering_samples_, job.pool) {}

Evaluation Stages::steer(const Graph& model) {
  Evaluation evaluation = compare(model, steering_);
  budget_ = effective_budget(options_.budget, *job_.samples.held_out, evaluation);
  return evaluation;
}

double Stages::load_of(const Graph& model) {
  const Evaluation evaluation = steer(model);
  return budget_load(budget_, evaluation);
}

Candidate Stages::record(Attempt attempt, Graph model, Stage stage) {
  const Evaluation evaluation = attempt.evaluation.value_or(Evaluation{});
  const Evaluation steered = steer(attempt.quantized.graph);
  const double load = budget_load(budget_, steered);
  stage.bytes = attempt.bytes.size();
  stage.evaluation = evaluation;
  stage.within_budget = !budget_miss(budget_, evaluation);
  stage.load = load;
  if (options_.on_stage) options_.on_stage(stage);
  stages_.push_back(std::move(stage));
  return {std::move(attempt), std::move(model), load, steered.accuracy.value_or(0),
          stages_.size() - 1};
}

bool Stages::holds(const Candidate& candidate, double share) const {
  return !budget_miss(share_of(budget_, share), stages_[candidate.stage].evaluation);
}

Candidate Stages::quantize(Graph model, const QuantizeOptions& options, std::string name,
                           double share) {
  std::swap(job_.model, model);
  job_.budget_share = share;
  Attempt attempt = attempt_options(job_, options);
  job_.budget_share = 1;
  std::swap(job_.model, model);
  Graph calibrated = attempt.float_graph;
  return record(std::move(attempt), std::move(calibrated), {std::move(name)});
}

Candidate Stages::train(Candidate start, const Course& course) {
  if (!training_samples_) {
    training_samples_ = samples_to_train_on(data_, job_.samples, *steering_samples_, job_.pool);
  }
  const Attempt first = start.attempt;
  const Simulation simulation(start.model, first.quantized);
  Lesson lesson = simulation.lesson();
  lesson.teacher = job_.model;
  lesson.data = training_samples_;
  lesson.steering = steering_samples_;
  lesson.classifies = budget_.max_drop.has_value();
  lesson.cycles = course.cycles;
  lesson.rate = course.rate;
  lesson.seed = options_.seed + start.stage;
  lesson.keeps_epochs = true;
  Trainer trainer(std::move(lesson), options_.training, job_.pool);

  const TrainingReport before = training_.value_or(TrainingReport{});
  // The loss on labels also falls with mere confidence, which must not make up for more mistakes.
  constexpr double kPointsOfNoise = 2;
  const double least_accuracy = start.accuracy - kPointsOfNoise;
  Candidate best = std::move(start);
  double least_loss = trainer.first_steering_loss();
  for (int64_t left = std::reduce(course.cycles.begin(), course.cycles.end()); left > 0; --left) {
    const std::string name = fmt::format("epoch {}", before.epochs + trainer.report().epochs + 1);
    const bool ran = trainer.run_epoch("Training, " + name, job_.progress);
    training_ = trainer.report();
    training_->epochs += before.epochs;
    training_->steps += before.steps;
    training_->resumed_steps += before.resumed_steps;
    if (!ran) continue;

    Attempt attempt = written({.float_graph = first.float_graph,
                               .quantized = simulation.quantized(trainer),
                               .calibration_samples = first.calibration_samples,
                               .search = first.search});
    verify_attempt(job_, attempt);
    const Evaluation simulated = compare(simulation.simulated(trainer, options_.training.bfloat16),
                                         job_.reference.value(), job_.progress);
    Candidate candidate = record(std::move(attempt), simulation.learned(trainer),
                                 {.name = name, .simulated = score_of(simulated)});
    if (course.suffices(candidate)) return candidate;
    const auto rank = [&](const Candidate& one, double its_loss) {
      return std::tuple(!options_.no_budget && !holds(one), one.accuracy < least_accuracy,
                        its_loss);
    };
    if (const double loss = trainer.steering_loss();
        rank(candidate, loss) < rank(best, least_loss)) {
      least_loss = loss;
      best = std::move(candidate);
    }
  }
  return best;
}

}  // namespace bitfold
