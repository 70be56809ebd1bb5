#include <limits>

#include "onnx/model_file.h"
#include "shared_options.h"
#include "train/fine_tune.h"
#include "training_flags.h"

namespace bitfold::cli {
namespace {

constexpr const char* kTrainExamples = R"(Examples:
  bitfold train model.onnx --data photos/ --epochs 5 -o tuned.onnx
  bitfold train small.onnx --teacher large.onnx --data samples.npz --epochs 20 -o student.onnx

D is an .npz, .npy, CSV, TSV or text file, an image, or a folder of arrays, images, CIFAR or IDX.
After Ctrl-C or a kill, the same command resumes from OUT.onnx.checkpoints.)";

struct TrainArguments {
  std::string model;
  std::string output;
  std::string data;
  std::string eval;
  std::string teacher;
  FineTuning job;
  DataFlags flags;
};

std::string execute_train(const TrainArguments& arguments, Context& context) {
  FineTuning job = arguments.job;
  const auto read = [&](const std::string& path) {
    StoredModel stored = read_stored_model(path);
    protect_inputs(arguments.output, stored.files);
    return stored;
  };
  auto [model, model_files, bytes] = read(arguments.model);
  job.model = std::move(model);
  if (!arguments.teacher.empty()) job.teacher = read(arguments.teacher).graph;
  protect_inputs(arguments.output, {arguments.data, arguments.eval});
  OutputFile file(arguments.output);
  protect_inputs(file.external_path(), model_files);
  name_external_data(job.model, file.external_path().filename());

  // Both models get the same inputs, so the teacher's settings serve if the model has none.
  const DataFlags& flags = arguments.flags;
  DataOptions reading = flags.over(job.model.metadata, context);
  if (job.teacher) {
    const DataOptions taught = flags.over(job.teacher->metadata, context);
    if (stored_preprocessing(job.teacher->metadata) != Preprocessing()) {
      if (stored_preprocessing(job.model.metadata) != Preprocessing() &&
          reading.preprocessing != taught.preprocessing) {
        bad_input("the model prepares images as '{}', but the teacher as '{}'; give flags for both",
                  preprocessing_text(reading.preprocessing),
                  preprocessing_text(taught.preprocessing));
      }
      reading.preprocessing = taught.preprocessing;
    }
    if (reading.text.tokenizer.empty()) reading.text = taught.text;
  }
  store_data_options(reading, bytes, job.model.metadata);
  reading.text.uniform = true;
  const auto open = [&](const std::string& path, DataPart part) {
    return flags.open(path, job.model.inputs, part, reading);
  };
  job.data = open(arguments.data, DataPart::kTrain);
  job.held_out = open(arguments.eval, DataPart::kTest);
  flags.warn_if_unused({arguments.data, arguments.eval}, context);

  Checkpoints checkpoints = checkpoints_for(arguments.output);
  job.options.checkpoints = &checkpoints;
  job.on_epoch = [](const EpochResult& epoch) { announce(line_of(epoch)); };
  const TrainResult result = fine_tune(std::move(job), context.pool, context.progress);
  file.commit(result.bytes);
  checkpoints.discard();
  return context.report(result, arguments.output);
}

}  // namespace

Command add_train(Parser& program) {
  const auto arguments = std::make_shared<TrainArguments>();
  FineTuning& job = arguments->job;
  Parser parser = program.add_command(
      "train", "Train or fine-tune a float model, or distil into it", kTrainExamples);
  add_model_argument(parser, arguments->model);
  parser.add_path({"-o,--output", "OUT.onnx", "Where to write the result (required)", true},
                  arguments->output);
  parser.add_path({"--data", "D", "Samples to train on (required)", true}, arguments->data);
  parser.add_number<int64_t>({"--epochs", "N", "Passes over --data (required)", true}, 1,
                             kMaxEpochs, job.epochs);
  parser.add_path({"--eval", "D", "Samples to measure on (default: a tenth of --data)"},
                  arguments->eval);
  parser.add_path({"--teacher", "MODEL", "A float model whose outputs to learn"},
                  arguments->teacher);
  parser.add_number<uint64_t>({"--seed", "N", "Chooses the order of the samples (default 0)"}, 0,
                              std::numeric_limits<uint64_t>::max(), job.seed);
  add_training_options(parser.group("Training"), job.options);
  arguments->flags.add_to(parser);
  return {parser, [=](Context& context) { return execute_train(*arguments, context); }};
}

}  // namespace bitfold::cli
