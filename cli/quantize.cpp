#include "quantize/quantize.h"

#include <limits>

#include "onnx/model_file.h"
#include "quantize/recipe.h"
#include "shared_options.h"
#include "training_flags.h"

namespace bitfold::cli {
namespace {

constexpr const char* kQuantizeExamples = R"(Examples:
  bitfold quantize model.onnx --data calib.npz --eval test.npz -o int8.onnx
  bitfold quantize model.onnx --data samples.npz --min-sqnr 30 -o int8.onnx
  bitfold quantize model.onnx --data calib.npz --goal size -o small.onnx
  bitfold quantize model.onnx --data calib.npz --scheme kmeans --bits 4 -o 4bit.onnx
  bitfold quantize model.onnx --data train/ --scheme kmeans --bits 2 --epochs 2 -o 2bit.onnx
  bitfold quantize model.onnx --data train/ --prune auto --epochs 10 -o pruned.onnx
  bitfold quantize bert.onnx --data train.tsv --tokenizer tokenizer.json -o int8.onnx
  bitfold quantize vad.onnx --data frames.npz --state stateN:state --const sr=16000 -o int8.onnx
  bitfold quantize resnet.onnx --data photos/ --resize 256 --crop 224 \
      --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 -o int8.onnx

D is an .npz, .npy, CSV, TSV or text file, an image, or a folder of arrays, images, CIFAR or IDX.
The result is verified on samples that it was not calibrated on, and written only if the budget
holds; if not, the exit code is 3. Image settings are stored in it for the other commands.)";

struct QuantizeArguments {
  std::string model;
  std::string output;
  std::string data;
  std::string eval;
  QuantizeOptions options;
  DataFlags flags;
};

void add_method_options(Parser method, QuantizeOptions& options) {
  method.add_enum<Goal>("--goal", "What auto minimises inside the budget (default speed)",
                        {"speed", "size"}, options.goal);
  method.add_enum<Target>("--target", "The runtime to suit (default cpu, Bitfold's own)",
                          {"cpu", "onnxruntime"}, options.target,
                          {"npu", "tensorrt", "mcu", "gguf"});
  method.add_enum<Scheme>("--scheme", "auto (default) chooses for each layer; the others pin one",
                          {"auto", "static", "dynamic", "weight-only", "kmeans", "fp16"},
                          options.scheme);
  method.add_number({"--bits", "N", "Bits of each weight: 2 to 8, or 1 to 8 with kmeans"}, 1, 8,
                    options.bits);
  const std::vector<std::string> widths = {"4", "5", "6", "7", "8", "16", "32"};
  method.add_choice(
      "--act-bits", "Bits of each activation; 32 is float", widths, {},
      [&options, widths](size_t index) { options.act_bits = std::stoi(widths[index]); });
  method.add({"--affine", "", "Give linear weights a zero point"},
             [&](auto&) { options.affine = true; });
  method.add_enum<Granularity>("--granularity", "What shares a weight scale (default channel)",
                               {"tensor", "channel", "group"}, options.granularity);
  method.add_number<int64_t>(
      {"--group-size", "N", fmt::format("Inputs in each group (default {})", kDefaultGroupSize)}, 2,
      std::numeric_limits<int32_t>::max(), options.group_size);
  method.add_enum<Rounding>("--rounding", "How weights are rounded (default gptq, given --data)",
                            {"nearest", "gptq", "awq", "awq+gptq"}, options.rounding);
  method.add_enum<Algorithm>("--algorithm", "direct forbids Winograd, which costs memory",
                             {"auto", "direct"}, options.algorithm);
  method.add_enum<Calibrator>("--calibrator", "How activation ranges are chosen (default mse)",
                              {"minmax", "percentile", "kl", "mse"}, options.calibrator);
  method.add_number<int64_t>(
      {"--calibration-samples", "N",
       fmt::format("The most of --data to calibrate on (default {})", options.calibration_samples)},
      1, std::numeric_limits<int32_t>::max(), options.calibration_samples);
  method.add_number<int64_t>({"--batch", "N", "The batch size to tune for (default 1)"}, 1,
                             kMaxBatch, options.batch);
  method.add_number<uint64_t>(
      {"--seed", "N", "Chooses samples to calibrate on and hold out (default 0)"}, 0,
      std::numeric_limits<uint64_t>::max(), options.seed);
}

void add_budget_options(Parser budget, QuantizeOptions& options) {
  budget.add_number({"--max-drop", "POINTS", "The most accuracy to lose"}, 0.0, 100.0,
                    options.budget.max_drop);
  budget.add_number({"--min-sqnr", "DB", "The least signal-to-noise ratio of any output"},
                    -kMaxSqnrDb, kMaxSqnrDb, options.budget.min_sqnr_db);
  budget.add({"--no-budget", "", "Measure, and write the result however bad it is"},
             [&](auto&) { options.no_budget = true; });
}

/// Scripts are told what this version lacks.
void add_fixed_options(Parser hidden) {
  hidden.add({"--report", "FILE", ""}, [](const std::string& value) {
    bad_input("--report {} is not in this version; leave the option out", value);
  });
}

void add_escalation_options(Parser training, QuantizeOptions& options) {
  training.add_number<int64_t>(
      {"--epochs", "N", "Train on --data for up to N epochs if the budget is missed (default 0)"},
      0, kMaxEpochs, options.epochs);
  training.add({"--prune", "F|auto", "Remove this share of the weights, or the most that fits"},
               [&](const std::string& value) {
                 const std::optional<double> share = parse_number<double>(value);
                 if (!share && value != "auto") {
                   bad_input("--prune {}: give a share such as 0.5, or auto", value);
                 }
                 if (share != 0) options.pruning = Pruning{share};
               });
  add_training_options(training, options.training);
}

std::string execute_quantize(const QuantizeArguments& arguments, Context& context) {
  auto [model, model_files, bytes] = read_stored_model(arguments.model);
  protect_inputs(arguments.output, model_files);
  protect_inputs(arguments.output, {arguments.data, arguments.eval});
  OutputFile file(arguments.output);
  protect_inputs(file.external_path(), model_files);
  name_external_data(model, file.external_path().filename());

  const DataFlags& flags = arguments.flags;
  fix_inputs(flags.fixed_inputs(), model);
  const DataOptions reading = flags.over(model.metadata, context);
  store_data_options(reading, bytes, model.metadata);
  std::optional<Model> source;
  if (flags.streams()) source.emplace(model);
  auto data = flags.open(arguments.data, model.inputs, DataPart::kTrain, reading, source);
  auto eval = flags.open(arguments.eval, model.inputs, DataPart::kTest, reading, source);
  flags.warn_if_unused({arguments.data, arguments.eval}, context);

  Checkpoints checkpoints = checkpoints_for(arguments.output);
  QuantizeOptions options = arguments.options;
  options.training.checkpoints = &checkpoints;
  options.on_stage = [](const Stage& stage) { announce(line_of(stage)); };
  QuantizeResult result;
  try {
    result = quantize(std::move(model), bytes, data, std::move(eval), options, context.pool,
                      context.progress);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kOverBudget || !checkpoints.in_use()) throw;
    throw Error(error.kind(), fmt::format("{}. The training is kept in {}, for a looser budget",
                                          error.what(), checkpoints.folder().string()));
  }
  file.commit(result.bytes);
  checkpoints.discard();
  return context.report(result, arguments.output);
}

}  // namespace

Command add_quantize(Parser& program) {
  const auto arguments = std::make_shared<QuantizeArguments>();
  Parser parser = program.add_command("quantize", "Compress a model to a budget, then verify it",
                                      kQuantizeExamples);
  add_model_argument(parser, arguments->model);
  parser.add_path({"-o,--output", "OUT.onnx", "Where to write the result (required)", true},
                  arguments->output);
  parser.add_path({"--data", "D", "Samples to calibrate on (a few hundred do), and to train on"},
                  arguments->data);
  parser.add_path({"--eval", "D", "Samples to verify on (default: held out of --data)"},
                  arguments->eval);
  add_budget_options(
      parser.group(
          "Budget (default: 0.5 points given 1,000 labelled samples to verify on, else 20 dB)"),
      arguments->options);
  add_method_options(parser.group("Method"), arguments->options);
  add_escalation_options(parser.group("Training and pruning"), arguments->options);
  add_fixed_options(parser.group(""));
  arguments->flags.add_to(parser);
  arguments->flags.add_streaming_to(parser);
  return {parser, [=](Context& context) { return execute_quantize(*arguments, context); }};
}

}  // namespace bitfold::cli
