#include "quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "graph/scopes.h"
#include "measure/latency.h"
#include "measure/value_errors.h"
#include "quantize/attempt.h"
#include "quantize/budget.h"
#include "quantize/clean_up.h"
#include "quantize/escalation.h"
#include "quantize/remedy.h"

namespace bitfold {
namespace {

void check_options(const QuantizeOptions& options, const SampleSplit& samples) {
  const Budget& budget = options.budget;
  if (budget.max_drop && !(*budget.max_drop >= 0 && *budget.max_drop <= 100)) {
    bad_input("--max-drop is {}; give 0 to 100 points", *budget.max_drop);
  }
  if (budget.min_sqnr_db && !(std::abs(*budget.min_sqnr_db) <= kMaxSqnrDb)) {
    bad_input("--min-sqnr is {}; give at most {} dB", *budget.min_sqnr_db, kMaxSqnrDb);
  }
  const bool limited = budget.max_drop || budget.min_sqnr_db;
  if (limited && options.no_budget) {
    bad_input("--no-budget contradicts --max-drop and --min-sqnr; give one or the other");
  }
  if (limited && !samples.held_out) {
    bad_input("a budget cannot be verified without samples; give --data or --eval");
  }
  if (budget.max_drop && !samples.held_out->has_labels()) {
    bad_input("--max-drop needs labelled samples to verify on; give labels, or use --min-sqnr");
  }
  if ((options.epochs > 0 || options.pruning) && !samples.calibration) {
    bad_input("{} needs samples to learn from; give --data",
              options.pruning ? "--prune" : "--epochs");
  }
  if (options.epochs < 0) bad_input("--epochs is {}; give 0 or more", options.epochs);
  if (const std::optional<double> share = options.pruning.value_or(Pruning{}).share;
      share && !(*share > 0 && *share < 1)) {
    bad_input("--prune is {}; give a share above 0 and below 1, or auto", *share);
  }
  check_method(options, samples.calibration != nullptr);
  if (options.batch < 1) bad_input("--batch is {}; give at least 1", options.batch);
}

/// Records the evidence in `result`, and throws if it misses the budget.
void enforce_budget(QuantizeJob& job, const QuantizeOptions& options, const Evaluation& evaluation,
                    QuantizeResult& result) {
  result.budget = effective_budget(options.budget, evaluation);
  const std::optional<std::string> miss = budget_miss(result.budget, evaluation);
  if (miss && !options.no_budget) {
    const std::optional<std::string> remedy = options_that_meet(job, options);
    const std::string untried = !job.samples.calibration ? ""
                                : options.epochs > 0
                                    ? ". More --epochs or more --data may meet it too"
                                    : ". Training with --epochs N may meet it too";
    std::string message = fmt::format("over budget: {}. {}{} would accept this result{}", *miss,
                                      remedy ? *remedy + " meets the budget; " : "",
                                      loosened_budget(result.budget, evaluation),
                                      result.training ? "" : ", as would --no-budget");
    message += untried;
    for (const std::string& warning : evaluation.warnings) message += ". Note that " + warning;
    throw Error(ErrorKind::kOverBudget, message);
  }

  const Comparison comparison = evaluation.against.value_or(Comparison{});
  result.metric = comparison.drop ? "accuracy" : "sqnr_db";
  result.before = comparison.drop ? comparison.drop->reference_accuracy : kMaxSqnrDb;
  result.after = score_of(evaluation);
  result.within_budget = !miss;
  result.evaluation = evaluation;
  result.warnings = evaluation.warnings;
  if (miss) {
    result.warnings.push_back("the default budget is missed: " + *miss);
  } else if (const auto warning = sample_size_warning(result.budget, evaluation)) {
    result.warnings.push_back(*warning);
  }
}

void add_warnings(const QuantizeJob& job, const QuantizeOptions& options, QuantizeResult& result) {
  if (job.samples.warning) result.warnings.push_back(*job.samples.warning);
  if (const std::optional<double> share = options.pruning.value_or(Pruning{}).share;
      share && result.pruned < *share - 0.01) {
    result.warnings.push_back(
        fmt::format("only {:.0f}% of the weights could be pruned; the other channels are tied to "
                    "what must stay, or are the last few of their layer",
                    100 * result.pruned.value_or(0)));
  }
  if (options.goal == Goal::kSize && !result.pruned && (!result.search || options.bits)) {
    result.warnings.emplace_back(
        job.samples.calibration
            ? "--goal size chose no widths, because --scheme or --bits pins them"
            : "--goal size needs --data to choose widths; without data, pin one with --bits");
  }
  if (result.training && job.samples.held_out_of_data &&
      job.samples.held_out->size() >
          result.training->steps / result.training->epochs * result.training->batch) {
    result.warnings.emplace_back(
        "most of --data was held out to verify on; give --eval to train on it all");
  }
  const Scheme scheme = pinned_scheme(options, job.samples.calibration != nullptr);
  if (options.calibrator != Calibrator::kMse &&
      pinned_layer(options, job.samples.calibration != nullptr).activations.mode !=
          ActivationMode::kStatic) {
    result.warnings.push_back(
        fmt::format("--calibrator changed nothing, because this {} model has no fixed ranges",
                    name_of(scheme)));
  }
  if (!job.unreached.empty()) {
    result.warnings.push_back(
        fmt::format("{} layers lie in branches that the samples seldom or never take, so they are "
                    "not calibrated "
                    "or verified; give samples that take them, or drop the branches with --const",
                    job.unreached.size()));
  }
  if (!quantizes_any(result.layers)) {
    result.warnings.emplace_back(
        "the budget keeps every layer in float; loosen it to gain anything");
  }
}

void measure_layers(const QuantizeJob& job, const Attempt& outcome,
                    std::vector<LayerResult>& layers) {
  constexpr int64_t kSamples = 32;
  const std::vector<ErrorSums> errors =
      value_errors({outcome.float_graph, outcome.quantized.float_results},
                   {outcome.unwritten, outcome.quantized.results},
                   *spread_samples(job.samples.held_out, kSamples), job.pool);
  const std::vector<Layer> found = find_layers(outcome.float_graph);
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!job.unreached.contains(found[i].output())) layers[i].sqnr_db = errors[i].sqnr_db();
  }
}

/// A real sample, which also settles the open sizes, repeated along each open first axis.
std::vector<Tensor> repeated_sample(const QuantizeJob& job, int64_t batch) {
  std::vector<Tensor> inputs = first_sample(*job.samples.held_out, job.pool).inputs;
  if (job.samples.held_out->whole_feeds()) return inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims dims = job.model.inputs[i].type.dims.value_or(Dims{});
    if (dims.empty() || dims[0].is_number()) continue;
    const Tensor sample = inputs[i].rows(0, 1);
    Shape shape = sample.shape();
    shape[0] = batch;
    inputs[i] = Tensor(sample.dtype(), shape);
    for (int64_t row = 0; row < batch; ++row) {
      std::copy_n(sample.data(), sample.bytes(), inputs[i].data() + row * sample.bytes());
    }
  }
  return inputs;
}

std::optional<LatencyChange> measure_speed(const QuantizeJob& job, const Graph& quantized,
                                           const QuantizeOptions& options) {
  const auto has_open_batch = [](const Port& port) {
    return port.type.dims && !port.type.dims->empty() && !port.type.dims->front().is_number();
  };
  const auto has_open_sizes = [](const Port& port) {
    const std::optional<Dims>& dims = port.type.dims;
    return !dims || (!dims->empty() &&
                     !std::all_of(dims->begin() + 1, dims->end(), std::mem_fn(&Dim::is_number)));
  };
  std::vector<Tensor> inputs;
  if (job.samples.held_out) {
    inputs = repeated_sample(job, options.batch);
  } else if (std::ranges::any_of(job.model.inputs, has_open_sizes)) {
    return std::nullopt;
  } else {
    InputSizes sizes;
    if (std::ranges::any_of(job.model.inputs, has_open_batch)) sizes.batch = options.batch;
    inputs = seeded_inputs(job.model.inputs, sizes);
  }
  const auto median_ms = [&](const Graph& graph) {
    Session session(Model(graph), job.pool);
    return measure_latency(session, inputs, {.seconds = options.timing_seconds, .max_runs = 50})
        .median_ms;
  };
  const bool batched = !inputs.empty() && inputs[0].rank() > 0;
  return LatencyChange{batched ? inputs[0].shape()[0] : 1, median_ms(job.model),
                       median_ms(quantized)};
}

}  // namespace

bool quantizes_any(const std::vector<LayerResult>& layers) {
  return std::ranges::any_of(layers,
                             [](const LayerResult& layer) { return layer.scheme != "float"; });
}

QuantizeResult quantize(Graph model, int64_t bytes_before,
                        const std::shared_ptr<const Dataset>& data,
                        std::shared_ptr<const Dataset> eval, const QuantizeOptions& options,
                        ThreadPool& pool, const Progress& progress) {
  SampleSplit samples = split_samples(data, std::move(eval), options, pool);
  check_options(options, samples);
  const bool will_train = options.pruning || options.epochs > 0;
  QuantizeJob job{clean_up(std::move(model), will_train), std::move(samples), pool, progress};
  if (has_control_flow(job.model) && will_train) {
    bad_input(
        "--prune and --epochs cannot follow the model's branches or loops; leave them out, or "
        "settle the branches with --const");
  }
  if (job.samples.held_out) job.reference.emplace(job.model, *job.samples.held_out, pool);
  if (data) job.unreached = find_unreached_layers(job.model, *job.samples.calibration, pool);

  const Escalated escalated = escalate(job, data, options);
  const Attempt& outcome = escalated.attempt;
  const bool chose_dynamic =
      options.scheme == Scheme::kAuto &&
      std::ranges::count(outcome.quantized.layers, "dynamic", &LayerResult::scheme) > 0;
  const bool mixed = chose_dynamic || (outcome.search && outcome.search->mixed);
  QuantizeResult result{
      .bytes = outcome.bytes,
      .bytes_before = bytes_before,
      .bytes_after = outcome.bytes.size(),
      .scheme = std::string(mixed ? "mixed" : name_of(pinned_scheme(options, data != nullptr))),
      .search = outcome.search,
      .calibration_samples = outcome.calibration_samples,
      .stages = escalated.stages,
      .training = escalated.training,
      .pruned = escalated.pruned,
      .layers = outcome.quantized.layers,
      .float_nodes = outcome.quantized.float_nodes};
  if (outcome.evaluation) {
    enforce_budget(job, options, *outcome.evaluation, result);
    measure_layers(job, outcome, result.layers);
  } else {
    result.warnings.emplace_back(
        "with no samples, only the weights are quantized and the result is unverified; give "
        "--data");
  }
  add_warnings(job, options, result);
  if (options.timing_seconds > 0) {
    result.latency = measure_speed(job, outcome.quantized.graph, options);
  }
  return result;
}

}  // namespace bitfold
