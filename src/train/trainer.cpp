#include "train/trainer.h"

#include <chrono>

#include "base/cluster.h"
#include "data/files.h"
#include "data/fingerprints.h"
#include "measure/predictions.h"
#include "measure/statistics.h"
#include "ops/arguments.h"
#include "ops/strided.h"
#include "passes/simplify.h"
#include "train/checkpoints.h"

namespace bitfold {
namespace {

using TrainingClock = std::chrono::steady_clock;

/// The teacher's share of the loss where there are labels too.
constexpr double kDefaultDistill = 0.6;

/// Gathers all that decides what a run learns.
class RunHash {
 public:
  std::string text() const { return fmt::format("{:016x}", std::hash<std::string>()(text_)); }

  template <class... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }

 private:
  template <class Scalar>
  void add(const Scalar& value) {
    text_ += fmt::format("{} ", value);
  }
  template <class Item>
  void add(const std::vector<Item>& items) {
    for (const Item& item : items) add(item);
  }
  void add(const Tensor& tensor) {
    add_all(tensor.shape(), std::hash<std::string_view>()(text_of(tensor)));
  }
  void add(const Graph& graph) {
    for (const auto& entry : graph.constants) add(entry.second);
    for (const Node& node : graph.nodes) {
      add_all(node.op, node.inputs, node.outputs);
      for (const auto& entry : node.attributes) {
        std::visit([&](const auto& value) { add_all(entry.first, value); }, entry.second);
      }
    }
  }

  std::string text_;
};

Targets choose_targets(const Lesson& lesson, const TrainOptions& options, ThreadPool& pool) {
  const Batch batch = first_sample(*lesson.data, pool);
  const int64_t samples = lesson.data->whole_feeds() ? 1 : batch.inputs.at(0).shape().at(0);
  Session session(Model(lesson.model), pool);
  const std::optional<Predictions> seen = predictions_of(session.run(batch.inputs), samples);
  const bool labelled = seen && lesson.data->has_labels();
  Targets targets{.distill =
                      options.distill.value_or(!lesson.teacher                 ? 0
                                               : labelled && lesson.classifies ? kDefaultDistill
                                                                               : 1)};
  if (targets.distill > 0 && !lesson.teacher) bad_input("--distill needs a --teacher");
  if (targets.distill < 1 && !labelled) {
    bad_input("{}; {}",
              seen ? "the training data has no labels" : "the model gives no score for each class",
              lesson.teacher ? "leave out --distill" : "give a --teacher to learn from");
  }
  if (targets.distill > 0) targets.teacher = lesson.teacher;
  if (seen && (lesson.classifies || targets.distill < 1)) targets.classes = seen->output;
  return targets;
}

}  // namespace

struct Trainer::Setup {
  Setup(Lesson given, const TrainOptions& options, ThreadPool& pool)
      : lesson(std::move(given)),
        targets(choose_targets(lesson, options, pool)),
        batch(options.batch ? *options.batch : default_training_batch(*lesson.data, pool)),
        augmentation(options.augmentation.value_or(Augmentation{})) {
    const Dataset& data = *lesson.data;
    if (std::min(batch, data.size()) < cluster().size()) {
      bad_input("a step has fewer samples than there are processes; raise --train-batch");
    }
    if (!options.augmentation) {
      augmentation = suitable_augmentation(lesson.teacher.value_or(lesson.model), lesson.data,
                                           targets.distill, pool);
    } else if (augmentation != Augmentation{} && !holds_images(first_sample(data, pool))) {
      bad_input("--augment applies to images, and the samples are not; leave it out");
    }
    const std::optional<Graph> open = with_open_batch(lesson.model, data, pool);
    const std::optional<Graph> teacher =
        open && targets.teacher ? with_open_batch(*targets.teacher, data, pool) : std::nullopt;
    stacks = open && (teacher || !targets.teacher);
    model = stacks ? *open : lesson.model;
    if (stacks) targets.teacher = teacher;
    if (lesson.simulate) model = lesson.simulate(model);
  }

  std::vector<int64_t> cycle_steps(const Feed& feed) const {
    std::vector<int64_t> steps = lesson.cycles;
    for (int64_t& length : steps) length *= feed.steps_per_epoch();
    return steps;
  }

  Lesson lesson;
  Targets targets;
  int64_t batch;
  Augmentation augmentation;
  bool stacks = false;
  Graph model;
};

Trainer::Trainer(Lesson lesson, const TrainOptions& options, ThreadPool& pool)
    : Trainer(Setup(std::move(lesson), options, pool), options, pool) {}

Trainer::Trainer(const Setup& setup, const TrainOptions& options, ThreadPool& pool)
    : options_(options),
      pool_(pool),
      kernels_(training_kernels(default_kernel_set(), options.bfloat16)),
      keeps_epochs_(setup.lesson.keeps_epochs),
      feed_(setup.lesson.data, setup.batch, setup.stacks, setup.augmentation, setup.lesson.seed),
      objective_(setup.model, setup.targets, options.bfloat16, pool),
      schedule_(setup.cycle_steps(feed_), options.learning_rate.value_or(setup.lesson.rate),
                !options.learning_rate) {
  for (const Learned& learned : objective_.form().learned) {
    const auto rounding = setup.lesson.roundings.find(learned.name);
    parameters_.push_back(
        rounding == setup.lesson.roundings.end()
            ? float_parameter(setup.model, learned)
            : std::make_unique<RoundedParameter>(
                  rounding->second, setup.model.constants.at(learned.name), learned.perm));
    values_.push_back(parameters_.back()->value());
  }
  if (!options.learning_rate) {
    centering_ = Centering(objective_.form(), values_, feed_.typical_batch(pool), kernels_, pool);
    values_ = centering_.inputs(std::move(values_));
  }
  for (const RunningMoments& moments : objective_.form().moments) {
    running_.push_back(setup.model.constants.at(moments.mean).copy());
    running_.push_back(setup.model.constants.at(moments.variance).copy());
  }
  report_ = {.batch = feed_.batch(),
             .precision = kernels_.precision,
             .augmentation = setup.augmentation,
             .distill = setup.targets.distill};
  if (setup.lesson.steering) {
    steering_.emplace(setup.lesson.steering, setup.batch, setup.stacks, setup.augmentation, 0);
    first_steering_loss_ = steering_loss();
  }
  if (!options.learning_rate) {
    for (const Tensor& tensor : learned_state(false)) start_.push_back(tensor.copy());
  }
  if (options.checkpoints == nullptr) return;
  const Lesson& lesson = setup.lesson;
  RunHash hash;
  hash.add_all(static_cast<int>(options.optimizer), options.learning_rate.value_or(-lesson.rate),
               options.weight_decay, report_.batch, report_.precision,
               name_of(report_.augmentation), report_.distill, lesson.classifies, lesson.seed,
               lesson.cycles, setup.model, setup.targets.teacher.value_or(Graph{}), values_,
               state(false), fingerprints(*lesson.data, pool, true));
  key_ = hash.text();
  if (restore("latest", true)) report_.resumed_steps = schedule_.step();
}

std::vector<Tensor> Trainer::state(bool with_moments) const {
  std::vector<Tensor> tensors = learned_state(with_moments);
  tensors.push_back(schedule_.state());
  return tensors;
}

std::vector<Tensor> Trainer::learned_state(bool with_moments) const {
  std::vector<Tensor> tensors = running_;
  for (const auto& parameter : parameters_) {
    std::ranges::copy(parameter->state(with_moments), std::back_inserter(tensors));
  }
  return tensors;
}

bool Trainer::restore(const std::string& suffix, bool with_moments) {
  std::vector<Tensor> tensors = state(with_moments);
  if (!options_.checkpoints->load(key_ + "." + suffix, tensors)) return false;
  refresh();
  return true;
}

void Trainer::refresh() {
  for (const auto& parameter : parameters_) parameter->refresh(kernels_, pool_);
  centering_.refresh(kernels_, pool_);
}

void Trainer::start_over() {
  for (Tensor& tensor : learned_state(true))
    std::fill_n(tensor.data(), tensor.bytes(), std::byte{});
  std::vector<Tensor> tensors = learned_state(false);
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::copy_n(start_[i].data(), start_[i].bytes(), tensors[i].data());
  }
  refresh();
}

bool Trainer::run_epoch(std::string_view stage, const Progress& progress) {
  constexpr std::chrono::seconds kBetweenCheckpoints(60);
  const int64_t steps = feed_.steps_per_epoch();
  const int64_t end = ++report_.epochs * steps;
  const std::string epoch = fmt::format("epoch{}", report_.epochs);
  if (end <= report_.resumed_steps) {
    return keeps_epochs_ ? restore(epoch, false) : end == report_.resumed_steps;
  }
  if (schedule_.step() < report_.resumed_steps) restore("latest", true);

  std::optional<InterruptWatch> watch;
  if (options_.checkpoints != nullptr) watch.emplace();
  TrainingClock::time_point saved = TrainingClock::now();
  const auto save = [&] {
    if (options_.checkpoints == nullptr) return;
    if (keeps_epochs_ && schedule_.step() == end) {
      options_.checkpoints->save(key_ + "." + epoch, state(false));
    }
    options_.checkpoints->save(key_ + ".latest", state(true));
    saved = TrainingClock::now();
  };
  const int64_t begin = schedule_.step();
  progress(stage, 0, end - begin);
  while (schedule_.step() < end) {
    const TrainingClock::time_point start = TrainingClock::now();
    const bool interrupted = take_step();
    step_seconds_.push_back(std::chrono::duration<double>(TrainingClock::now() - start).count());
    if (interrupted || start - saved > kBetweenCheckpoints || schedule_.step() == end) save();
    if (interrupted) fail("interrupted after {} steps; the same command resumes", schedule_.step());
    progress(stage, schedule_.step() - begin, end - begin);
  }
  if (InterruptWatch::interrupted() && cluster().size() == 1) {
    fail("interrupted after {} steps; the same command resumes", end);
  }
  return true;
}

double Trainer::steering_loss() {
  Feed& feed = steering_.value();
  // Each pass sees the samples augmented in another way.
  const int64_t steps = feed.steps_per_epoch() * (report_.augmentation == Augmentation{} ? 1 : 3);
  double loss = 0;
  for (int64_t step = 0; step < steps; ++step) {
    for (const Batch& call : feed.read(step, pool_)) {
      loss += objective_.evaluate(call, values_).loss * static_cast<double>(call.count);
    }
  }
  cluster().sum(std::span(&loss, 1));
  return loss / static_cast<double>(steps * feed.batch());
}

Gradients Trainer::mean_gradients(const std::vector<Batch>& calls) {
  if (calls.size() == 1 && cluster().size() == 1) return objective_.evaluate(calls[0], values_);
  double loss = 0;
  for (Tensor& sum : sums_) std::ranges::fill(sum.mutable_values<float>(), 0.0F);
  for (const Batch& call : calls) {
    const Gradients gradients = objective_.evaluate(call, values_);
    const float share = static_cast<float>(call.count) / static_cast<float>(feed_.batch());
    loss += share * gradients.loss;
    populations_.assign(gradients.populations.begin(), gradients.populations.end());
    for (size_t i = 0; i < gradients.tensors.size(); ++i) {
      const std::span<const float> terms = gradients.tensors[i].values<float>();
      if (i == sums_.size()) sums_.push_back(Tensor::zeros(DType::kFloat32, {std::ssize(terms)}));
      const std::span<float> sum = sums_[i].mutable_values<float>();
      pool_.for_ranges(std::ssize(sum), kTaskElements, [&](int64_t begin, int64_t end) {
        for (int64_t k = begin; k < end; ++k) sum[k] += share * terms[k];
      });
    }
  }
  for (Tensor& sum : sums_) cluster().sum(sum.mutable_values<float>());
  return {loss, sums_, populations_};
}

void Trainer::follow_moments(const Gradients& gradients) {
  constexpr double kGain = 0.1;
  for (size_t i = 0; i < running_.size(); ++i) {
    const std::span<float> running = running_[i].mutable_values<float>();
    const auto seen = gradients.tensors[parameters_.size() + i / 2].values<float>().subspan(
        i % 2 * running.size());
    const double population = gradients.populations[i / 2];
    const double unbiased = i % 2 == 1 ? population / std::max(population - 1, 1.0) : 1;
    for (size_t k = 0; k < running.size(); ++k) {
      running[k] += static_cast<float>(kGain * (unbiased * seen[k] - running[k]));
    }
  }
}

bool Trainer::take_step() {
  const Gradients gradients = mean_gradients(feed_.read(schedule_.step(), pool_));
  std::array<double, 2> shared{gradients.loss, InterruptWatch::interrupted() ? 1.0 : 0.0};
  cluster().sum(shared);
  const Stride stride{kernels_, pool_, options_, schedule_.steps_taken() + 1, schedule_.rate()};
  if (!schedule_.record(shared[0])) {
    start_over();
    return shared[1] > 0;
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i]->update(stride, centering_.gradient(i, gradients.tensors, stride));
  }
  centering_.refresh(kernels_, pool_);
  follow_moments(gradients);
  return shared[1] > 0;
}

TrainingReport Trainer::report() const {
  TrainingReport report = report_;
  report.steps = report.epochs * feed_.steps_per_epoch();
  if (!step_seconds_.empty()) report.step_ms = 1000 * median(step_seconds_);
  return report;
}

Graph Trainer::updated(Graph graph) const {
  const TrainingForm& form = objective_.form();
  const auto set = [&](const std::string& name, const Tensor& value) {
    if (!std::ranges::all_of(value.values<float>(), [](float x) { return std::isfinite(x); })) {
      fail("training diverged: '{}' is no longer finite; give a small --learning-rate", name);
    }
    if (graph.constants.contains(name)) graph.constants[name] = value;
  };
  for (size_t i = 0; i < parameters_.size(); ++i) {
    set(form.learned[i].name, permuted(values_[i], inverse_permutation(form.learned[i].perm)));
  }
  for (size_t i = 0; i < form.moments.size(); ++i) {
    set(form.moments[i].mean, running_[2 * i].copy());
    set(form.moments[i].variance, running_[2 * i + 1].copy());
  }
  return graph;
}

EncodedWeights Trainer::encoded(const std::string& weights) const {
  const std::vector<Learned>& learned = objective_.form().learned;
  const auto index = std::ranges::find(learned, weights, &Learned::name) - learned.begin();
  return dynamic_cast<const RoundedParameter&>(*parameters_.at(index)).encoded();
}

}  // namespace bitfold
