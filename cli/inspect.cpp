#include "measure/inspection.h"
#include "shared_options.h"

namespace bitfold::cli {
namespace {

constexpr const char* kInspectExamples = R"(Examples:
  bitfold inspect int8.onnx
  bitfold inspect segmenter.onnx --shape image=1,3,480,640 --json

A model that Bitfold cannot run is described too, with the reasons as problems.)";

struct InspectArguments {
  std::string model;
  InputSizes sizes;
};

}  // namespace

Command add_inspect(Parser& program) {
  const auto arguments = std::make_shared<InspectArguments>();
  Parser parser = program.add_command("inspect", "List layers, bits, bytes, kernels and problems",
                                      kInspectExamples);
  add_model_argument(parser, arguments->model);
  add_size_options(parser, arguments->sizes);
  return {parser, [=](Context& context) {
            return context.report(inspect(arguments->model, arguments->sizes, context.pool));
          }};
}

}  // namespace bitfold::cli
