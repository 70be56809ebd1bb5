#include "base/cluster.h"
#include "data/files.h"
#include "measure/model_loading.h"
#include "measure/outputs.h"
#include "shared_options.h"

namespace bitfold::cli {
namespace {

constexpr const char* kRunExamples = R"(Examples:
  bitfold run int8.onnx --input photo.jpg
  bitfold run int8.onnx --input samples.npz -o outputs.npz

D is an .npz, .npy, CSV, TSV or text file, an image, or a folder of arrays, images, CIFAR or IDX.
Without -o it shows the first values, or the best classes of a classifier.)";

struct RunArguments {
  std::string model;
  std::string input;
  std::string output;
  DataFlags flags;
};

void check_fits_npy(size_t arrays, const std::string& output) {
  if (arrays != 1) bad_input("{} can hold one array, not {}; write an .npz file", output, arrays);
}

std::string execute_run(const RunArguments& arguments, Context& context) {
  StoredModel stored = read_stored_model(arguments.model);
  std::optional<AtomicFile> file;
  if (!arguments.output.empty()) {
    protect_inputs(arguments.output, stored.files);
    protect_inputs(arguments.output, {arguments.input});
    if (cluster().leads()) file.emplace(arguments.output);
  }
  const DataFlags& flags = arguments.flags;
  fix_inputs(flags.fixed_inputs(), stored.graph);
  const Model model = load_model(std::move(stored));
  const bool npy = extension_of(arguments.output) == ".npy";
  if (npy) check_fits_npy(model.outputs().size(), arguments.output);
  const auto data = flags.open(arguments.input, model.inputs(), DataPart::kTest,
                               flags.over(model.metadata(), context), model);
  flags.warn_if_unused({arguments.input}, context);

  const std::vector<NamedArray> outputs =
      collect_outputs(model, *data, context.pool, context.progress);
  if (file) {
    if (npy) {
      check_fits_npy(outputs.size(), arguments.output);
      write_npy(outputs[0].values, *file);
    } else {
      write_npz(outputs, *file);
    }
    file->commit();
  }
  RunDigest digest = digest_run(outputs, data->size());
  digest.written = arguments.output;
  return context.report(digest, arguments.output);
}

}  // namespace

Command add_run(Parser& program) {
  const auto arguments = std::make_shared<RunArguments>();
  Parser parser = program.add_command("run", "Run a model on samples", kRunExamples);
  add_model_argument(parser, arguments->model);
  parser.add_path({"--input", "D", "The samples (required)", true}, arguments->input);
  parser.add_path({"-o,--output", "OUT.npz", "Write an array for each output; .npy takes just one"},
                  arguments->output);
  arguments->flags.add_to(parser);
  arguments->flags.add_streaming_to(parser);
  return {parser, [=](Context& context) { return execute_run(*arguments, context); }};
}

}  // namespace bitfold::cli
