#include "train/objective.h"

#include "graph/links.h"
#include "measure/output_parts.h"
#include "ops/inference.h"
#include "train/gradient.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

/// A classifier is sure of its training samples. Softer probabilities show what else it knows.
constexpr float kTemperature = 2;

/// The loss on classes takes logits.
Graph with_logits(Graph graph, std::optional<size_t> classes) {
  const Node* softmax = classes ? final_softmax(graph, *classes) : nullptr;
  if (softmax == nullptr) return graph;
  Patch patch(graph);
  patch.replace(*softmax, {"Identity", softmax->inputs, softmax->outputs});
  return patch.apply();
}

}  // namespace

const Node* final_softmax(const Graph& graph, size_t output) {
  const Links links(graph);
  const Node* node = links.producer(graph.outputs.at(output).name);
  while (node != nullptr && keeps_element_order(*node) && links.sole_consumer(node->inputs[0])) {
    node = links.producer(node->inputs[0]);
  }
  const bool found =
      node != nullptr && node->op.ends_with("Softmax") &&
      links.consumers(node->outputs[0]).size() + links.is_output(node->outputs[0]) == 1;
  return found ? node : nullptr;
}

Objective::Objective(const Graph& model, Targets targets, bool bfloat16, ThreadPool& pool)
    : targets_(std::move(targets)),
      pool_(pool),
      form_(training_form(with_logits(model, targets_.classes), bfloat16)),
      forward_(with_learned_inputs(form_)) {
  if (form_.learned.empty()) bad_input("the model has no float weights to train");
  if (!targets_.teacher) return;
  const Graph teacher = with_logits(*targets_.teacher, targets_.classes);
  teacher_.emplace(Model::of_lowered(training_form(teacher, bfloat16).graph), pool);
}

Objective::Pass Objective::make_pass(const Batch& batch, std::span<const Tensor> taught) const {
  Graph graph = forward_;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < batch.inputs.size(); ++i) {
    shapes.push_back(batch.inputs[i].shape());
    graph.inputs[i].type = ValueType::of(batch.inputs[i].dtype(), shapes.back());
  }
  const NameMap<ValueType> types = infer_types(graph);
  Patch names(forward_);
  const auto add_input = [&](DType dtype, const Shape& shape) {
    return graph.inputs.emplace_back(Port{names.fresh_name("target"), ValueType::of(dtype, shape)})
        .name;
  };
  std::vector<std::string> wanted(forward_.outputs.size());
  for (size_t i = 0; i < taught.size(); ++i)
    wanted[i] = add_input(taught[i].dtype(), taught[i].shape());

  graph.outputs.clear();
  NameMap<std::string> seeds;
  int64_t samples = 0;
  for (size_t i = 0; i < forward_.outputs.size(); ++i) {
    const std::string& output = forward_.outputs[i].name;
    if (types.at(output).dtype != DType::kFloat32 || (taught.empty() && targets_.classes != i))
      continue;
    const Shape shape = types.at(output).shape();
    if (!taught.empty() &&
        (taught[i].dtype() != DType::kFloat32 || taught[i].size() != element_count(shape))) {
      bad_input("output '{}' is {}, but the teacher's is {}", output, shape_text(shape),
                shape_text(taught[i].shape()));
    }
    Node loss{.inputs = {output, wanted[i]},
              .outputs = {names.fresh_name("loss"), seeds[output] = names.fresh_name("seed")},
              .name = output};
    if (targets_.classes == i) {
      samples = element_count(shape) /
                std::ranges::max(shape.size() > 1 ? std::span(shape).subspan(1) : shape);
      loss.op = kClassLossOp;
      loss.inputs.push_back(add_input(DType::kInt64, {samples}));
      loss.attributes = {{"samples", samples},
                         {"distill", static_cast<float>(targets_.distill)},
                         {"temperature", kTemperature}};
    } else {
      const Graph& teacher = targets_.teacher.value();
      OutputParts parts(teacher, teacher.outputs[i].name);
      const std::span<const int32_t> owners = parts.owners(batch.inputs);
      loss.op = kNoiseLossOp;
      loss.inputs.push_back(names.fresh_name("parts"));
      graph.constants[loss.inputs.back()] =
          Tensor::vector(std::vector(owners.begin(), owners.end()));
      loss.attributes["parts"] = int64_t{owners.empty() ? 1 : std::ssize(parts.names())};
    }
    graph.outputs.push_back({loss.outputs[0]});
    graph.nodes.push_back(std::move(loss));
  }
  const size_t losses = graph.outputs.size();
  if (losses == 0) bad_input("the model has no float output to learn from");

  std::vector<std::string> learned;
  for (size_t i = batch.inputs.size(); i < forward_.inputs.size(); ++i) {
    learned.push_back(forward_.inputs[i].name);
  }
  graph = add_gradients(std::move(graph), seeds, learned);
  std::vector<double> populations;
  for (const RunningMoments& moments : form_.moments) {
    graph.outputs.push_back({moments.value});
    const Shape shape = types.at(moments.normalized).shape();
    populations.push_back(
        static_cast<double>(element_count(std::span(shape).first(shape.size() - 1))));
  }
  return {shapes, Session(Model::of_lowered(std::move(graph)), pool_), losses, samples,
          populations};
}

Objective::Pass& Objective::pass_for(const Batch& batch, std::span<const Tensor> taught) {
  constexpr size_t kMostPasses = 4;
  for (Pass& pass : passes_) {
    if (std::ranges::equal(pass.shapes, batch.inputs, {}, {}, &Tensor::shape)) return pass;
  }
  if (passes_.size() == kMostPasses) passes_.pop_back();
  return passes_.emplace_front(make_pass(batch, taught));
}

Gradients Objective::evaluate(const Batch& batch, std::span<const Tensor> learned) {
  std::span<const Tensor> taught;
  if (teacher_) taught = with_context("the teacher", [&] { return teacher_->run(batch.inputs); });
  Pass& pass = pass_for(batch, taught);
  std::vector<Tensor> inputs = batch.inputs;
  inputs.insert(inputs.end(), learned.begin(), learned.end());
  inputs.insert(inputs.end(), taught.begin(), taught.end());
  if (pass.samples > 0) {
    // A model with a fixed batch has its last sample repeated.
    std::vector<int64_t> labels = batch.labels;
    labels.resize(pass.samples, labels.empty() ? 0 : batch.labels.back());
    inputs.push_back(Tensor::vector(labels));
  }
  const std::span<const Tensor> outputs = pass.session.run(inputs);
  Gradients result{0, outputs.subspan(pass.losses), pass.populations};
  for (const Tensor& loss : outputs.first(pass.losses)) result.loss += loss.values<float>()[0];
  return result;
}

}  // namespace bitfold
