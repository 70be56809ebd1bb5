#pragma once

#include <string>

#include "runtime/session.h"
#include "support/graph_builder.h"
#include "support/random.h"

namespace bitfold::test {

/// Builds graphs in the QDQ form.
class QuantizedBuilder : public GraphBuilder {
 public:
  std::string dequantize(const std::string& codes, float scale, uint8_t zero) {
    return op("DequantizeLinear", {codes, scalar(scale), constant(Tensor::scalar(zero))});
  }
  std::string quantize(const std::string& value, float scale, uint8_t zero) {
    return op("QuantizeLinear", {value, scalar(scale), constant(Tensor::scalar(zero))});
  }
  std::string round_trip(const std::string& value, float scale, uint8_t zero) {
    return dequantize(quantize(value, scale, zero), scale, zero);
  }
  /// Weights or biases, with a scale for each entry of `axis`.
  std::string per_channel(const Tensor& codes, const Tensor& scales, int64_t axis = 0) {
    return op("DequantizeLinear", {constant(codes), constant(scales)}, {{"axis", axis}});
  }
};

/// The first output of a model with one input.
inline Tensor run_once(const Graph& graph, const Tensor& input, const KernelSet* kernels = nullptr,
                       int threads = 1) {
  ThreadPool pool(threads);
  Session session(Model(graph, {.kernels = kernels}), pool);
  return session.run({&input, 1})[0].copy();
}

}  // namespace bitfold::test
