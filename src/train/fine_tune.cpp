#include "train/fine_tune.h"

#include <algorithm>
#include <utility>

#include "base/cluster.h"
#include "data/fingerprints.h"
#include "graph/own_format.h"
#include "onnx/model_file.h"
#include "passes/simplify.h"

namespace bitfold {
namespace {

constexpr double kFineTuningRate = 0.01;

/// The moments of fewer samples than this are too noisy to normalize by.
constexpr int64_t kLeastNormalizedBatch = 8;

/// Leaves the job with two sets that have no sample in common.
void hold_out(FineTuning& job, ThreadPool& pool, std::vector<std::string>& warnings) {
  constexpr int64_t kMostHeldOut = 5000;
  const int64_t size = job.data->size();
  if (job.held_out) {
    std::vector<int64_t> own =
        unmatched(fingerprints(*job.data, pool), fingerprints(*job.held_out, pool));
    const int64_t common = size - std::ssize(own);
    if (common > 0) {
      warnings.push_back(fmt::format("--data and --eval have {} samples in common, so {}", common,
                                     2 * common > size ? "some of --data were held out instead"
                                                       : "those were not trained on"));
    }
    if (2 * common <= size) {
      job.data = subset(job.data, std::move(own));
      return;
    }
  }
  if (size < 2)
    bad_input("--data has too few samples ({}) to both train and measure; give more", size);
  const std::vector<int64_t> order = shuffled_indices(size, job.seed);
  const auto cut = order.begin() + std::clamp<int64_t>(size / 10, 1, kMostHeldOut);
  job.held_out = subset(job.data, {order.begin(), cut});
  job.data = subset(job.data, {cut, order.end()});
}

bool is_quantized(const Graph& graph) {
  return graph.metadata.contains(kFormatKey) ||
         std::ranges::any_of(graph.nodes, [](const Node& node) {
           return node.op == "QuantizeLinear" || node.op == "DequantizeLinear";
         });
}

/// BatchNormalization trains on the batch's moments if a call can have samples enough. Otherwise it
/// is folded, as for inference.
Graph trainable_graph(const FineTuning& job, ThreadPool& pool) {
  if (is_quantized(job.model)) {
    bad_input("the model is quantized; give its float model to `bitfold quantize --epochs N`");
  }
  Graph folded = simplify(job.model);
  const int64_t batch =
      job.options.batch ? *job.options.batch : default_training_batch(*job.data, pool);
  const int64_t per_call = std::min(batch, job.data->size()) / cluster().size();
  const auto opens = [&](const Graph& graph) { return with_open_batch(graph, *job.data, pool); };
  const bool normalizes =
      per_call >= kLeastNormalizedBatch && opens(folded) && (!job.teacher || opens(*job.teacher));
  return normalizes ? simplify_around_batch_norm(job.model) : folded;
}

/// The teacher with the model's names for its inputs and outputs, so that the two can be compared.
Graph with_ports_of(const Graph& model, Graph teacher) {
  NameMap<std::string> names;
  const auto rename = [&](std::string& name) {
    if (!name.empty()) name = names.contains(name) ? names.at(name) : "teacher's " + name;
  };
  for (size_t i = 0; i < model.inputs.size(); ++i)
    names[teacher.inputs[i].name] = model.inputs[i].name;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    names[teacher.outputs[i].name] = model.outputs[i].name;
  }
  for (std::vector<Port>* ports : {&teacher.inputs, &teacher.outputs}) {
    for (Port& port : *ports) rename(port.name);
  }
  for (Node& node : teacher.nodes) {
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
  }
  for (const auto& [name, value] : std::exchange(teacher.constants, {})) {
    std::string renamed = name;
    rename(renamed);
    teacher.constants[renamed] = value;
  }
  return teacher;
}

}  // namespace

TrainResult fine_tune(FineTuning job, ThreadPool& pool, const Progress& progress) {
  TrainResult result;
  hold_out(job, pool, result.warnings);
  result.samples = job.data->size();
  if (job.teacher) {
    if (is_quantized(*job.teacher)) bad_input("the teacher is quantized; give its float model");
    job.teacher = with_context("the teacher", [&] { return simplify(std::move(*job.teacher)); });
    const auto ports = [](const Graph& graph) {
      return fmt::format("{} inputs and {} outputs", graph.inputs.size(), graph.outputs.size());
    };
    if (ports(*job.teacher) != ports(job.model)) {
      bad_input("the teacher has {}, but the model has {}", ports(*job.teacher), ports(job.model));
    }
    if (std::optional<Graph> open = with_open_batch(*job.teacher, *job.data, pool))
      job.teacher = open;
  }
  const Graph model = trainable_graph(job, pool);
  const bool classifies = job.data->has_labels() || final_softmax(model, 0) != nullptr ||
                          (job.teacher && final_softmax(*job.teacher, 0) != nullptr);
  Trainer trainer({.model = model,
                   .teacher = job.teacher,
                   .data = job.data,
                   .classifies = classifies,
                   .cycles = {job.epochs},
                   .rate = kFineTuningRate,
                   .seed = job.seed},
                  job.options, pool);

  std::optional<Reference> reference;
  if (job.teacher) reference.emplace(with_ports_of(model, *job.teacher), *job.held_out, pool);
  const auto measure = [&](const Graph& graph, int64_t epoch, std::optional<double> loss) {
    result.bytes = serialize_model(graph);
    const Graph reloaded = parse_onnx(result.bytes);
    job.on_epoch(result.epochs.emplace_back(EpochResult{
        epoch, loss,
        reference ? with_context("beside the teacher",
                                 [&] { return compare(reloaded, *reference, progress); })
                  : evaluate(Model(reloaded), *job.held_out, pool, progress)}));
  };
  measure(model, 0, std::nullopt);
  for (int64_t epoch = 1; epoch <= job.epochs; ++epoch) {
    if (trainer.run_epoch(fmt::format("Epoch {} of {}", epoch, job.epochs), progress)) {
      measure(trainer.updated(model), epoch, trainer.recent_loss());
    }
  }
  result.training = trainer.report();
  const Evaluation& last = result.epochs.back().evaluation;
  result.warnings.insert(result.warnings.end(), last.warnings.begin(), last.warnings.end());
  // One model may give logits and the other probabilities.
  const auto merit = [&](const Evaluation& seen) {
    return classifies && !seen.accuracy && seen.against ? seen.against->agreement : score_of(seen);
  };
  if (merit(last) < merit(result.epochs.front().evaluation)) {
    result.warnings.emplace_back(
        "the model does worse on the held-out samples than before training; give more data, or a "
        "small --learning-rate");
  }
  return result;
}

}  // namespace bitfold
