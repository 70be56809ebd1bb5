#include "fuzzer.h"
#include "onnx/model_file.h"
#include "passes/simplify.h"

void bitfold::read_untrusted(const Tensor& file) {
  serialize_onnx(simplify(parse_onnx(file)));
}
