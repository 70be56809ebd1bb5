#include "measure/evaluation.h"
#include "measure/model_loading.h"
#include "shared_options.h"

namespace bitfold::cli {
namespace {

constexpr const char* kEvalExamples = R"(Examples:
  bitfold eval int8.onnx --data test.npz
  bitfold eval int8.onnx --data photos/ --against model.onnx --json

D is an .npz, .npy, CSV, TSV or text file, an image, or a folder of arrays, images, CIFAR or IDX.
Labels come from an array or column named 'labels', from class folders, or from labels.tsv.)";

struct EvalArguments {
  std::string model;
  std::string data;
  std::string against;
  DataFlags flags;
};

std::string execute_eval(const EvalArguments& arguments, Context& context) {
  const DataFlags& flags = arguments.flags;
  StoredModel stored = read_stored_model(arguments.model);
  fix_inputs(flags.fixed_inputs(), stored.graph);
  const Model model = load_model(stored);
  NameMap<std::string> metadata = model.metadata();
  std::optional<Graph> reference;
  if (!arguments.against.empty()) {
    reference = read_onnx(arguments.against);
    with_context(arguments.against, [&] { fix_inputs(stored_fixed_inputs(metadata), *reference); });
    // Its preprocessing serves if the model has none.
    metadata.insert(reference->metadata.begin(), reference->metadata.end());
  }
  const auto data =
      flags.open(arguments.data, model.inputs(), DataPart::kTest, flags.over(metadata, context),
                 reference && flags.streams() ? Model(*reference) : model);
  flags.warn_if_unused({arguments.data}, context);
  if (reference) {
    return context.report(
        compare(std::move(stored.graph), *reference, *data, context.pool, context.progress));
  }
  if (!data->has_labels()) {
    context.warnings.push_back(
        fmt::format("{} has no labels; add them, or compare with the float model through --against",
                    arguments.data));
  }
  return context.report(evaluate(model, *data, context.pool, context.progress));
}

}  // namespace

Command add_eval(Parser& program) {
  const auto arguments = std::make_shared<EvalArguments>();
  Parser parser = program.add_command(
      "eval", "Measure accuracy, and the error against a float model", kEvalExamples);
  add_model_argument(parser, arguments->model);
  parser.add_path({"--data", "D", "Samples to measure on (required)", true}, arguments->data);
  parser.add_path(
      {"--against", "FLOAT_MODEL", "Also give the drop, the agreement and each output's error"},
      arguments->against);
  arguments->flags.add_to(parser);
  arguments->flags.add_streaming_to(parser);
  return {parser, [=](Context& context) { return execute_eval(*arguments, context); }};
}

}  // namespace bitfold::cli
