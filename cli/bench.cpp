#include "measure/benchmark.h"
#include "shared_options.h"

namespace bitfold::cli {
namespace {

constexpr const char* kBenchExamples = R"(Examples:
  bitfold bench int8.onnx
  bitfold bench int8.onnx --batch 64 --threads 1 --no-layers --json
  bitfold bench segmenter.onnx --shape image=1,3,480,640
  bitfold bench vad.onnx --input frames.npz

It warms up, then times whole calls, from float input to float output. The inputs are seeded
unless --input gives a sample, as a model whose values choose its branches needs.)";

struct BenchArguments {
  std::string model;
  std::string input;
  BenchmarkOptions options;
};

std::string execute_bench(const BenchArguments& arguments, Context& context) {
  BenchmarkOptions options = arguments.options;
  if (!arguments.input.empty()) {
    if (options.sizes.batch || !options.sizes.shapes.empty())
      bad_input("the sample of --input has its own sizes; leave out --batch and --shape");
    options.inputs = [&](const Model& model) {
      const DataFlags stored;
      const auto data = stored.open(arguments.input, model.inputs(), DataPart::kTest,
                                    stored.over(model.metadata(), context));
      return first_sample(*data, context.pool).inputs;
    };
  }
  return context.report(benchmark(arguments.model, options, context.pool));
}

}  // namespace

Command add_bench(Parser& program) {
  const auto arguments = std::make_shared<BenchArguments>();
  BenchmarkOptions& options = arguments->options;
  Parser parser = program.add_command(
      "bench", "Measure latency, load time and memory, and each layer", kBenchExamples);
  add_model_argument(parser, arguments->model);
  add_size_options(parser, options.sizes);
  parser.add_path({"--input", "D", "Time the first of these samples"}, arguments->input);
  parser.add_number({"--seconds", "S", "How long to measure (default 1)"}, 0.0, 3600.0,
                    options.allowance.seconds);
  parser.add({"--no-layers", "", "Do not time each layer"}, [&](auto&) { options.layers = false; });
  return {parser, [=](Context& context) { return execute_bench(*arguments, context); }};
}

}  // namespace bitfold::cli
