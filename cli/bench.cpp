#include "measure/benchmark.h"
#include "shared_options.h"

namespace bitfold::cli {
namespace {

constexpr const char* kBenchExamples = R"(Examples:
  bitfold bench int8.onnx
  bitfold bench int8.onnx --batch 64 --threads 1 --no-layers --json
  bitfold bench segmenter.onnx --shape image=1,3,480,640

It warms up, then times whole calls on seeded inputs, from float input to float output.)";

struct BenchArguments {
  std::string model;
  BenchmarkOptions options;
};

}  // namespace

Command add_bench(Parser& program) {
  const auto arguments = std::make_shared<BenchArguments>();
  BenchmarkOptions& options = arguments->options;
  Parser parser = program.add_command(
      "bench", "Measure latency, load time and memory, and each layer", kBenchExamples);
  add_model_argument(parser, arguments->model);
  add_size_options(parser, options.sizes);
  parser.add_number({"--seconds", "S", "How long to measure (default 1)"}, 0.0, 3600.0,
                    options.allowance.seconds);
  parser.add({"--no-layers", "", "Do not time each layer"}, [&](auto&) { options.layers = false; });
  return {parser, [=](Context& context) {
            return context.report(benchmark(arguments->model, arguments->options, context.pool));
          }};
}

}  // namespace bitfold::cli
