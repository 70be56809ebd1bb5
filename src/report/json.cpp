#include "report/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace bitfold {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class Range, class Describe>
Json array_of(const Range& items, const Describe& describe) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(describe(item));
  return array;
}

/// Only ASCII is printed, and bytes that are not UTF-8 become U+FFFD.
std::string finish(Json object, std::span<const std::string> warnings) {
  object["warnings"] = std::vector(warnings.begin(), warnings.end());
  return object.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

Json port_json(const Port& port) {
  const auto size = [](const Dim& dim) {
    return dim.is_number() ? Json(dim.value()) : Json(dim.text());
  };
  return {{"name", port.name},
          {"dtype", name_of(port.type.dtype)},
          {"shape", port.type.dims ? array_of(*port.type.dims, size) : Json()}};
}

Json step_json(const StepInfo& step) {
  return {{"name", step.name},
          {"op", step.op},
          {"kernel", step.kernel},
          {"integer", step.integer},
          {"output_shape", step.output_shape},
          {"macs", step.macs}};
}

/// Null unless the samples were a stream.
Json drift_json(const std::optional<Evaluation>& result) {
  if (!result || !result->against || result->against->drift.empty()) return {};
  const std::vector<Drift>& outputs = result->against->drift;
  const auto figures = [](const Drift& drift) {
    return Json{{"name", drift.output},
                {"early_sqnr_db", drift.early_sqnr_db},
                {"late_sqnr_db", drift.late_sqnr_db},
                {"drift_db", drift.early_sqnr_db - drift.late_sqnr_db}};
  };
  Json worst = figures(std::ranges::min(outputs, {}, &Drift::late_sqnr_db));
  worst["outputs"] = array_of(outputs, figures);
  return worst;
}

Json evaluation_json(const Evaluation& result) {
  Json object{{"samples", result.samples}, {"accuracy", or_null(result.accuracy)}};
  if (!result.against) return object;
  const std::optional<AccuracyDrop>& drop = result.against->drop;
  object["reference_accuracy"] = drop ? Json(drop->reference_accuracy) : Json();
  object["drop"] = drop ? Json(drop->points) : Json();
  object["drop_interval"] = drop ? Json{drop->interval.low, drop->interval.high} : Json();
  object["agreement"] = or_null(result.against->agreement);
  object["min_sqnr_db"] = result.against->min_sqnr_db;
  object["drift"] = drift_json(result);
  object["outputs"] = array_of(result.against->outputs, [](const OutputError& error) {
    return Json{{"name", error.output},
                {"part", error.part.empty() ? Json() : Json(error.part)},
                {"sqnr_db", error.sqnr_db},
                {"max_abs_error", error.max_abs_error}};
  });
  return object;
}

Json training_json(const TrainingReport& training) {
  return {{"epochs", training.epochs},
          {"steps", training.steps},
          {"resumed_steps", training.resumed_steps},
          {"batch", training.batch},
          {"precision", training.precision},
          {"augment", name_of(training.augmentation)},
          {"distill", training.distill},
          {"step_ms", training.step_ms}};
}

Json stage_json(const Stage& stage) {
  return {{"name", stage.name},
          {"bytes", stage.bytes},
          {"score", or_null(score_of(stage.evaluation))},
          {"simulated", or_null(stage.simulated)},
          {"load", stage.load},
          {"within_budget", stage.within_budget},
          {"kept", stage.kept}};
}

}  // namespace

std::string json_of(const TrainResult& result, std::span<const std::string> warnings) {
  const auto epoch_json = [](const EpochResult& epoch) {
    return Json{{"epoch", epoch.epoch},
                {"loss", or_null(epoch.loss)},
                {"evaluation", evaluation_json(epoch.evaluation)}};
  };
  const Evaluation& last = result.epochs.back().evaluation;
  return finish({{"bytes", result.bytes.size()},
                 {"samples", result.samples},
                 {"metric", last.accuracy  ? "accuracy"
                            : last.against ? "sqnr_db"
                                           : "none"},
                 {"before", or_null(score_of(result.epochs.front().evaluation))},
                 {"after", or_null(score_of(last))},
                 {"training", training_json(result.training)},
                 {"epochs", array_of(result.epochs, epoch_json)}},
                warnings);
}

std::string json_of(const QuantizeResult& result, std::span<const std::string> warnings) {
  const auto layer_json = [](const LayerResult& layer) {
    return Json{{"name", layer.name},
                {"op", layer.op},
                {"scheme", layer.scheme},
                {"algorithm", layer.algorithm},
                {"weight_bits", layer.weight_bits},
                {"activation_bits", layer.activation_bits},
                {"parameters", layer.parameters},
                {"weight_sqnr_db", layer.weight_sqnr_db},
                {"sqnr_db", or_null(layer.sqnr_db)},
                {"reason", layer.reason.empty() ? Json() : Json(layer.reason)}};
  };
  const auto float_node_json = [](const FloatNode& node) {
    return Json{{"name", node.name}, {"op", node.op}, {"reason", node.reason}};
  };
  Json search;
  if (result.search) {
    search = {{"goal", name_of(result.search->goal)},
              {"samples", result.search->samples},
              {"trials", result.search->trials},
              {"steps_back", result.search->steps_back},
              {"load", result.search->load}};
  }
  Json latency;
  if (result.latency) {
    latency = {{"batch", result.latency->batch},
               {"before_ms", result.latency->before_ms},
               {"after_ms", result.latency->after_ms}};
  }
  return finish({{"bytes_before", result.bytes_before},
                 {"bytes_after", result.bytes_after},
                 {"scheme", result.scheme},
                 {"calibration_samples", result.calibration_samples},
                 {"search", search},
                 {"stages", array_of(result.stages, stage_json)},
                 {"training", result.training ? training_json(*result.training) : Json()},
                 {"pruned", or_null(result.pruned)},
                 {"metric", result.metric},
                 {"before", or_null(result.before)},
                 {"after", or_null(result.after)},
                 {"budget",
                  {{"max_drop", or_null(result.budget.max_drop)},
                   {"min_sqnr_db", or_null(result.budget.min_sqnr_db)}}},
                 {"within_budget", or_null(result.within_budget)},
                 {"drift", drift_json(result.evaluation)},
                 {"evaluation", result.evaluation ? evaluation_json(*result.evaluation) : Json()},
                 {"latency", latency},
                 {"layers", array_of(result.layers, layer_json)},
                 {"float_nodes", array_of(result.float_nodes, float_node_json)}},
                warnings);
}

std::string json_of(const Evaluation& result, std::span<const std::string> warnings) {
  return finish(evaluation_json(result), warnings);
}

std::string json_of(const RunDigest& result, std::span<const std::string> warnings) {
  const auto classes_json = [](const std::vector<ScoredClass>& classes) {
    return array_of(classes, [](const ScoredClass& scored) {
      return Json{{"class", scored.index}, {"score", scored.score}};
    });
  };
  const auto output_json = [&](const OutputDigest& output) {
    Json object = port_json({output.name, ValueType::of(output.dtype, output.shape)});
    object["first_values"] = output.first_values;
    object["top_classes"] = array_of(output.top_classes, classes_json);
    return object;
  };
  return finish({{"samples", result.samples},
                 {"written", result.written.empty() ? Json() : Json(result.written)},
                 {"outputs", array_of(result.outputs, output_json)}},
                warnings);
}

std::string json_of(const Benchmark& result, std::span<const std::string> warnings) {
  const auto layer_json = [](const TimedStep& layer) {
    Json object = step_json(layer.step);
    object["median_ms"] = layer.median_ms;
    object["bytes"] = layer.bytes;
    object["limit"] = or_null(layer.limit);
    object["share_of_limit"] = or_null(layer.share_of_limit);
    return object;
  };
  return finish({{"median_ms", result.latency.median_ms},
                 {"min_ms", result.latency.min_ms},
                 {"p90_ms", result.latency.p90_ms},
                 {"runs", result.latency.runs},
                 {"load_ms", result.load_ms},
                 {"peak_rss_bytes", result.peak_rss_bytes},
                 {"isa", result.isa},
                 {"threads", result.threads},
                 {"macs", result.macs},
                 {"int8_peak_gmacs", result.int8_peak_gmacs},
                 {"inputs", array_of(result.inputs, port_json)},
                 {"layers", array_of(result.layers, layer_json)}},
                warnings);
}

std::string json_of(const Inspection& result, std::span<const std::string> warnings) {
  const auto layer_json = [](const InspectedLayer& layer) {
    Json object = step_json(layer.step.value_or(StepInfo{}));
    if (!layer.step) {
      for (Json& value : object) value = nullptr;
    }
    object["name"] = layer.name;
    object["op"] = layer.op;
    object["parameters"] = layer.parameters;
    object["weight_bits"] = or_null(layer.weight_bits);
    object["bytes"] = layer.bytes;
    return object;
  };
  Json metadata = Json::object();
  for (const auto& [key, value] : result.metadata) metadata[key] = value;
  return finish({{"bytes", result.bytes},
                 {"parameters", result.parameters},
                 {"macs", or_null(result.macs)},
                 {"opset", result.opset},
                 {"isa", result.isa},
                 {"inputs", array_of(result.inputs, port_json)},
                 {"outputs", array_of(result.outputs, port_json)},
                 {"metadata", metadata},
                 {"layers", array_of(result.layers, layer_json)},
                 {"problems", result.problems}},
                warnings);
}

std::string json_of(const Error& error, std::span<const std::string> warnings) {
  return finish({{"error", error.what()}, {"exit_code", static_cast<int>(error.kind())}}, warnings);
}

}  // namespace bitfold
