#include "measure/inspection.h"

#include <algorithm>
#include <array>
#include <set>

#include "data/numbers.h"
#include "graph/links.h"
#include "graph/own_format.h"
#include "onnx/model_file.h"
#include "ops/inference.h"
#include "ops/registry.h"
#include "passes/weight_nodes.h"

namespace bitfold {
namespace {

/// They change only the form of their first input, so a weight is still a weight after them.
constexpr std::array kReformingOps{"Cast",    "DequantizeLinear", "Identity",  "QuantizeLinear",
                                   "Reshape", "Squeeze",          "Transpose", "Unsqueeze"};
constexpr std::array kWeightedOps{"Conv", "ConvTranspose", "Gemm", "MatMul", "GRU", "LSTM", "RNN"};

template <class Ops>
bool is_one_of(const Ops& ops, const Node& node) {
  return std::find(ops.begin(), ops.end(), node.op) != ops.end();
}

/// Finds the stored tensors behind the inputs of nodes, and counts each once.
class WeightCounter {
 public:
  explicit WeightCounter(const Graph& graph) : graph_(graph), links_(graph) {
    try {
      is_ours_ = graph.metadata.contains(kFormatKey) && !infer_types(graph).empty();
    } catch (const Error&) {
      is_ours_ = false;  // Planning reports the fault.
    }
  }

  InspectedLayer count(const Node& node, std::vector<std::string>& problems) {
    InspectedLayer layer{node.label(), node.op};
    if (is_one_of(kReformingOps, node) || (node.op == "Sum" && node.inputs.size() == 1) ||
        node.op == "Resize" || unpacks_weights(node))
      return layer;
    int64_t largest = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (const std::optional<EncodedWeights> packed = encoded(node.inputs[i])) {
        layer.weight_bits = packed->bits;
        largest = element_count(packed->shape);
        if (!counted_.insert(packed->labels.data()).second) continue;
        layer.parameters += largest;
        layer.bytes += packed->bytes();
        continue;
      }
      const Source source = trace(node.inputs[i]);
      if (!is_weight(source, node)) continue;
      const Tensor& weights = *source.tensor;
      if (weights.size() > largest) layer.weight_bits = bits_of(weights.dtype());
      largest = std::max(largest, weights.size());
      if (!counted_.insert(weights.data()).second) continue;
      const bool statistic = node.op == "BatchNormalization" && i >= 3;
      layer.parameters += statistic ? 0 : weights.size();
      layer.bytes += weights.bytes() + source.scale_bytes;
      if (is_one_of(kWeightedOps, node) && holds_floats(weights.dtype()) && !all_finite(weights)) {
        problems.push_back(fmt::format("{} has NaN or infinite weights", node.description()));
      }
    }
    return layer;
  }

 private:
  struct Source {
    const Tensor* tensor = nullptr;
    int64_t scale_bytes = 0;
  };

  /// Shapes, axes and lone numbers such as a clip's bounds are not weights.
  static bool is_weight(const Source& source, const Node& node) {
    if (source.tensor == nullptr) return false;
    const Tensor& tensor = *source.tensor;
    const bool numeric = holds_floats(tensor.dtype()) || source.scale_bytes > 0 ||
                         (bits_of(tensor.dtype()) <= 8 && tensor.rank() > 1);
    return numeric && (tensor.size() > 1 || is_one_of(kWeightedOps, node));
  }

  std::optional<EncodedWeights> encoded(std::string_view value) const {
    if (!is_ours_ || links_.producer(value) == nullptr) return {};
    const std::optional<EncodedWeights> by_rows = read_weights(graph_, links_, value, 0);
    return by_rows ? by_rows : read_weights(graph_, links_, value, 1);
  }

  /// Whether the node is one of those that spell out packed weights.
  bool unpacks_weights(const Node& node) const {
    const Node* maker = links_.producer(node.input(0));
    const bool scales_constant =
        node.op == "Mul" && maker != nullptr && graph_.constant(maker->input(0)) != nullptr;
    return is_ours_ && (node.op.starts_with(kDecodeOp) || scales_constant);
  }

  const Tensor* stored(std::string_view value) const {
    const Node* constant = links_.producer(value, "Constant");
    if (constant == nullptr || !constant->has("value")) return graph_.constant(value);
    return &constant->get<Tensor>("value");
  }

  Source trace(std::string_view value) const {
    Source source;
    while ((source.tensor = stored(value)) == nullptr) {
      const Node* producer = links_.producer(value);
      if (producer == nullptr || !is_one_of(kReformingOps, *producer)) break;
      for (size_t i = 1; producer->op == "DequantizeLinear" && i < producer->inputs.size(); ++i) {
        if (const Tensor* scale = stored(producer->inputs[i])) source.scale_bytes += scale->bytes();
      }
      value = producer->input(0);
    }
    return source;
  }

  const Graph& graph_;
  Links links_;
  bool is_ours_ = false;
  std::set<const std::byte*> counted_;
};

/// The runtime's steps, or nothing and a problem that says why.
std::optional<std::vector<StepInfo>> try_planning(const Graph& graph, const InputSizes& sizes,
                                                  ThreadPool& pool,
                                                  std::vector<std::string>& problems) {
  // Sizes that the user gave wrongly are no fault of the model.
  if (sizes.batch || !sizes.shapes.empty()) seeded_inputs(graph.inputs, sizes);
  const std::vector<std::string> missing = missing_operators(graph);
  for (const std::string& op : missing) {
    problems.push_back(fmt::format("operator {} is not supported", op));
  }
  if (!missing.empty()) return std::nullopt;
  try {
    Session session(Model(graph), pool);
    return session.steps(seeded_inputs(session.model().inputs(), sizes));
  } catch (const Error& error) {
    problems.emplace_back(error.what());
    return std::nullopt;
  }
}

/// Gives each layer the step of its name that does the most work.
void attach_steps(const std::vector<StepInfo>& steps, Inspection& inspection) {
  NameMap<size_t> place_of;
  for (size_t i = 0; i < inspection.layers.size(); ++i)
    place_of.emplace(inspection.layers[i].name, i);
  inspection.macs = 0;
  for (const StepInfo& step : steps) {
    *inspection.macs += step.macs;
    if (!place_of.contains(step.name)) {
      if (step.macs > 0)
        inspection.layers.push_back({.name = step.name, .op = step.op, .step = step});
      continue;
    }
    InspectedLayer& layer = inspection.layers[place_of[step.name]];
    if (!layer.step || step.macs > layer.step->macs) layer.step = step;
  }
}

/// Long values of our own, such as a tokenizer, are shown by their size.
NameMap<std::string> shown_metadata(const Graph& graph) {
  constexpr size_t kLongest = 512;
  NameMap<std::string> metadata = graph.metadata;
  for (auto& [key, value] : metadata) {
    if (key.starts_with("bitfold.") && value.size() > kLongest) {
      value = fmt::format("{} bytes", value.size());
    }
  }
  return metadata;
}

}  // namespace

Inspection inspect(const std::filesystem::path& path, const InputSizes& sizes, ThreadPool& pool) {
  const StoredModel stored = read_stored_model(path);
  const Graph& graph = stored.graph;
  Inspection inspection{.bytes = stored.bytes,
                        .opset = graph.opset,
                        .inputs = graph.inputs,
                        .outputs = graph.outputs,
                        .metadata = shown_metadata(graph),
                        .isa = default_kernel_set().name};
  WeightCounter counter(graph);
  for (const Node& node : graph.nodes) {
    inspection.layers.push_back(counter.count(node, inspection.problems));
    inspection.parameters += inspection.layers.back().parameters;
  }
  if (const auto steps = try_planning(graph, sizes, pool, inspection.problems)) {
    attach_steps(*steps, inspection);
  }
  std::erase_if(inspection.layers,
                [](const InspectedLayer& layer) { return !layer.weight_bits && !layer.step; });

  std::vector<std::string> in_float;
  for (const InspectedLayer& layer : inspection.layers) {
    if (layer.weight_bits.value_or(32) <= 8 && layer.step && layer.step->macs > 0 &&
        !layer.step->integer) {
      in_float.push_back(layer.name);
    }
  }
  if (!in_float.empty()) {
    inspection.problems.push_back(
        fmt::format("layers with integer weights compute in float ({} of them, first {}): they are "
                    "small, but no faster",
                    in_float.size(), in_float[0]));
  }
  return inspection;
}

}  // namespace bitfold
