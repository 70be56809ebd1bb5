#include "measure/evaluation.h"

#include <algorithm>

#include "measure/margins.h"
#include "measure/output_parts.h"
#include "measure/predictions.h"
#include "measure/selections.h"
#include "measure/stream.h"
#include "ops/inference.h"
#include "runtime/session.h"

namespace bitfold {
namespace {

double percent_of(int64_t count, int64_t total) {
  return 100.0 * static_cast<double>(count) / static_cast<double>(total);
}

/// The samples that the model was fed, with those that only fill a fixed batch.
int64_t fed_samples(const Dataset& data, const Batch& batch) {
  const auto batched =
      std::ranges::find_if(batch.inputs, [](const Tensor& input) { return input.rank() > 0; });
  return data.whole_feeds() || batched == batch.inputs.end() ? batch.count : batched->shape()[0];
}

template <class Visit>
void evaluate_batches(const Dataset& data, ThreadPool& pool, const Progress& progress,
                      const Visit& visit) {
  if (data.size() == 0) bad_input("the data has no samples to evaluate on");
  int64_t done = 0;
  progress("Evaluating", done, data.size());
  for_each_batch(data, pool, [&](const Batch& batch) {
    visit(batch, fed_samples(data, batch));
    done += batch.count;
    progress("Evaluating", done, data.size());
  });
}

/// Counts one model's right answers.
class Scorecard {
 public:
  /// Returns the predicted classes, which are none if the model is no classifier.
  std::vector<int64_t> add(std::span<const Tensor> outputs, const Batch& batch, int64_t fed) {
    std::optional<Predictions> predictions = predictions_of(outputs, fed);
    classifies_ = classifies_ && predictions.has_value();
    if (!predictions) return {};
    classes_ = predictions->classes;
    for (size_t i = 0; i < batch.labels.size(); ++i) {
      const int64_t label = batch.labels[i];
      if (label < 0 || label >= classes_) {
        bad_input("the data has label {}, but the model's {} classes are numbered 0 to {}", label,
                  classes_, classes_ - 1);
      }
      right_ += predictions->top[i] == label ? 1 : 0;
    }
    labelled_ += std::ssize(batch.labels);
    predictions->top.resize(batch.count);
    return std::move(predictions->top);
  }

  bool classifies() const { return classifies_; }

  std::optional<double> accuracy() const {
    if (!classifies_ || labelled_ == 0) return std::nullopt;
    return percent_of(right_, labelled_);
  }

  std::vector<std::string> warnings(const Dataset& data, std::string_view subject) const {
    if (!data.has_labels()) return {};
    const std::optional<double> score = accuracy();
    if (!score) return {"the labels are ignored, because no output holds one score per class"};
    const double chance = percent_of(1, classes_);
    if (*score > chance + (100 - chance) / 10) return {};
    return {fmt::format(
        "{} scores {:.1f}%, near chance ({:.1f}%): the preprocessing (--mean, --std, --resize, "
        "--bgr) or the order of the classes is probably wrong",
        subject, *score, chance)};
  }

 private:
  bool classifies_ = true;
  int64_t classes_ = 0;
  int64_t labelled_ = 0;
  int64_t right_ = 0;
};

/// Counts where two classifiers differ.
struct Disagreements {
  int64_t differing = 0;
  int64_t lost = 0;
  int64_t gained = 0;

  void add(std::span<const int64_t> expected, std::span<const int64_t> actual,
           std::span<const int64_t> labels) {
    for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
      if (expected[i] == actual[i]) continue;
      ++differing;
      if (labels.empty()) continue;
      lost += expected[i] == labels[i] ? 1 : 0;
      gained += actual[i] == labels[i] ? 1 : 0;
    }
  }
};

/// Sums the error of one output and of its parts.
class OutputMeter {
 public:
  /// `frames` is 0 unless the samples are a stream.
  OutputMeter(const Graph& reference, const std::string& name, int64_t frames)
      : reference_(reference),
        name_(name),
        frames_(frames),
        parts_(reference, name),
        part_sums_(parts_.names().size()),
        parts_scored_(part_sums_.size()) {}

  void add(Tensor expected, Tensor actual, const Batch& batch, int64_t fed) {
    if (expected.shape() != actual.shape() &&
        !infer_types(reference_, batch.inputs).at(name_).is_concrete()) {
      // A size that depends on the data came out differently, so the whole output is wrong.
      const std::vector<float> values = expected.to_vector<float>();
      sums_.add(values, std::vector<float>(values.size()));
      return;
    }
    if (expected.shape() != actual.shape()) {
      bad_input("output '{}' has shape {}, but {} in the float model", name_,
                shape_text(actual.shape()), shape_text(expected.shape()));
    }
    if (fed > batch.count && expected.rank() > 0 && expected.shape()[0] == fed) {
      expected = expected.rows(0, batch.count);
      actual = actual.rows(0, batch.count);
    }
    expected = expected.cast(DType::kFloat32);
    actual = actual.cast(DType::kFloat32);
    const std::span<const float> want = expected.values<float>();
    const std::span<const float> got = actual.values<float>();
    sums_.add(want, got);
    if (frame_ < frames_) {
      if (4 * frame_ < frames_) early_.add(want, got);
      if (4 * ++frame_ > 3 * frames_) late_.add(want, got);
    }
    const std::span<const int32_t> owners = parts_.owners(batch.inputs);
    if (owners.empty()) return;
    parts_traced_ = true;
    for (size_t i = 0; i < want.size(); ++i) part_sums_[owners[i]].add(want[i], got[i]);
  }

  /// Notes that this output holds the class scores. Without labels, predictions stand for them.
  void mark_scored(const Batch& batch, const Predictions& predictions) {
    scored_ = true;
    const std::span<const int32_t> owners = parts_.owners(batch.inputs);
    if (owners.empty()) return;
    const std::vector<int64_t>& classes = batch.labels.empty() ? predictions.top : batch.labels;
    for (int64_t i = 0; i < batch.count; ++i) {
      parts_scored_[owners[i * predictions.classes + classes[i]]] = true;
    }
  }

  void report(Comparison& comparison) const {
    if (frames_ > 0) comparison.drift.push_back({name_, early_.sqnr_db(), late_.sqnr_db()});
    std::vector<OutputError>& errors = comparison.outputs;
    errors.push_back({name_, "", sums_.sqnr_db(), sums_.max_abs_error, scored_});
    for (size_t part = 0; parts_traced_ && part < part_sums_.size(); ++part) {
      const ErrorSums& sums = part_sums_[part];
      errors.push_back(
          {name_, parts_.names()[part], sums.sqnr_db(), sums.max_abs_error, parts_scored_[part]});
    }
  }

 private:
  const Graph& reference_;
  std::string name_;
  int64_t frames_;
  int64_t frame_ = 0;
  ErrorSums early_;
  ErrorSums late_;
  OutputParts parts_;
  ErrorSums sums_;
  std::vector<ErrorSums> part_sums_;
  bool parts_traced_ = false;
  bool scored_ = false;
  std::vector<bool> parts_scored_;
};

void add_margins(MarginNoise& noise, const Tensor& expected, const Tensor& actual, int64_t samples,
                 int64_t classes) {
  const std::vector<float> wanted = expected.to_vector<float>();
  const std::vector<float> got = actual.to_vector<float>();
  for (int64_t first = 0; first < samples * classes; first += classes) {
    noise.add(std::span(wanted).subspan(first, classes), std::span(got).subspan(first, classes));
  }
}

/// For each of `wanted`, the index of the port of that name, or its own if the names differ.
std::vector<size_t> match_ports(const std::vector<Port>& wanted, const std::vector<Port>& ports,
                                std::string_view kind) {
  if (wanted.size() != ports.size()) {
    bad_input("the model has {} {}, but the float model has {}; compare two forms of one network",
              ports.size(), kind, wanted.size());
  }
  const bool same_names = std::ranges::is_permutation(wanted, ports, {}, &Port::name, &Port::name);
  std::vector<size_t> places(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    places[i] =
        same_names ? std::ranges::find(ports, wanted[i].name, &Port::name) - ports.begin() : i;
  }
  return places;
}

std::vector<Tensor> reordered(std::span<const Tensor> tensors, const std::vector<size_t>& places) {
  std::vector<Tensor> result(places.size());
  for (size_t i = 0; i < places.size(); ++i) result[i] = tensors[places[i]];
  return result;
}

}  // namespace

std::string OutputError::label() const {
  return part.empty() ? output : fmt::format("{} (part {})", output, part);
}

std::optional<double> score_of(const Evaluation& evaluation) {
  if (evaluation.accuracy || !evaluation.against) return evaluation.accuracy;
  return evaluation.against->min_sqnr_db;
}

Evaluation evaluate(const Model& model, const Dataset& data, ThreadPool& pool,
                    const Progress& progress) {
  Session session(model, pool);
  Scorecard card;
  evaluate_batches(data, pool, progress, [&](const Batch& batch, int64_t fed) {
    card.add(session.run(batch.inputs), batch, fed);
  });
  return {.samples = data.size(),
          .accuracy = card.accuracy(),
          .warnings = card.warnings(data, "the model")};
}

Evaluation compare(Graph model, const Graph& reference, const Dataset& data, ThreadPool& pool,
                   const Progress& progress) {
  Reference once(reference, data, pool);
  return compare(std::move(model), once, progress);
}

Evaluation compare(Graph model, Reference& reference, const Progress& progress) {
  Evaluation evaluation = compare(Model(before_selection(std::move(model))), reference, progress);
  if (reference.stops_at_selection()) {
    evaluation.warnings.emplace_back(
        "the model ends by selecting among its results, so the errors are those of the values that "
        "it selects from");
  }
  return evaluation;
}

Evaluation compare(const Model& model, Reference& reference, const Progress& progress) {
  const Graph& graph = reference.graph();
  const Dataset& data = reference.data();
  const std::vector<size_t> inputs = match_ports(graph.inputs, model.inputs(), "inputs");
  const std::vector<size_t> outputs = match_ports(graph.outputs, model.outputs(), "outputs");
  Session session(model, reference.pool());

  Scorecard card;
  Scorecard reference_card;
  Disagreements disagreements;
  MarginNoise margins;
  std::vector<OutputMeter> meters;
  meters.reserve(outputs.size());
  const int64_t frames = data.states().empty() ? 0 : data.size();
  for (const Port& output : graph.outputs) meters.emplace_back(graph, output.name, frames);
  Feedback feedback(data, model);
  size_t batches = 0;
  evaluate_batches(data, reference.pool(), progress, [&](Batch batch, int64_t fed) {
    const std::vector<Tensor> feed = feedback.inputs(batch);
    const std::span<const Tensor> results = session.run(feed);
    feedback.advance(results);
    const std::vector<Tensor> actual = reordered(results, outputs);
    batch.inputs = reordered(batch.inputs, inputs);
    const std::span<const Tensor> expected = reference.outputs(batches++, batch.inputs);
    for (size_t i = 0; i < meters.size(); ++i) meters[i].add(expected[i], actual[i], batch, fed);
    disagreements.add(reference_card.add(expected, batch, fed), card.add(actual, batch, fed),
                      batch.labels);
    if (const std::optional<Predictions> predictions = predictions_of(expected, fed)) {
      const size_t scores = predictions->output;
      meters[scores].mark_scored(batch, *predictions);
      add_margins(margins, expected[scores], actual[scores], batch.count, predictions->classes);
    }
  });

  const int64_t samples = data.size();
  Comparison comparison;
  for (const OutputMeter& meter : meters) meter.report(comparison);
  for (const OutputError& error : comparison.outputs) {
    comparison.min_sqnr_db = std::min(comparison.min_sqnr_db, error.sqnr_db);
  }
  if (card.classifies()) {
    comparison.agreement = percent_of(samples - disagreements.differing, samples);
    comparison.margin_noise = margins.relative_variance();
    comparison.near_tie_noise = margins.near_tie_noise();
  }
  if (const std::optional<double> accuracy = reference_card.accuracy()) {
    comparison.drop = {*accuracy, percent_of(disagreements.lost - disagreements.gained, samples),
                       paired_interval(disagreements.lost, disagreements.gained, samples)};
  }
  return {samples, card.accuracy(), comparison, reference_card.warnings(data, "the float model")};
}

}  // namespace bitfold
