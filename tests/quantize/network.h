#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <memory>

#include "onnx/model_file.h"
#include "quantize/quantize.h"
#include "runtime/session.h"
#include "support/compare.h"
#include "support/graph_builder.h"
#include "support/memory_dataset.h"
#include "support/random.h"

namespace bitfold::test {

/// Builds a small network with seeded weights on the input "x", of shape [batch, 4, 8, 8].
class Network : public testing::Test, public GraphBuilder {
 protected:
  Network() { input("x", {Dim::symbol("batch"), 4, 8, 8}); }

  /// Weights that keep the variance of their input.
  Tensor filters(const Shape& shape) {
    const auto depth = static_cast<float>(element_count(std::span(shape).subspan(1)));
    return random.normal(shape, 1 / std::sqrt(depth));
  }

  /// A convolution that keeps the image's size.
  std::string conv(const std::string& x, const Tensor& weights, const Tensor& bias,
                   int64_t groups = 1) {
    return op("Conv", {x, constant(weights), constant(bias)},
              {{"pads", Ints(4, weights.shape()[2] / 2)}, {"group", groups}});
  }
  std::string conv(const std::string& x, int64_t inputs, int64_t outputs) {
    const Tensor weights = filters({outputs, inputs, 3, 3});
    return conv(x, weights, random.normal({outputs}, 0.1F));
  }
  std::string relu(const std::string& x) { return op("Relu", {x}); }
  std::string relu6(const std::string& x) { return op("Clip", {x, scalar(0), scalar(6)}); }
  std::string max_pool(const std::string& x) {
    return op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}});
  }
  /// Two layers with 8 outputs. The first puts a small signal on a large offset, and the second
  /// takes that off, so 8 bits between them lose the signal.
  std::string through_offset(const std::string& x, int64_t inputs) {
    constexpr float kOffset = 1000;
    const auto first = conv(x, filters({8, inputs, 3, 3}), Tensor::vector(std::vector(8, kOffset)));
    std::vector<float> identity(64);
    for (size_t i = 0; i < 8; ++i) identity[9 * i] = 1;
    return conv(first, Tensor::of({8, 8, 1, 1}, identity),
                Tensor::vector(std::vector(8, -kOffset)));
  }
  /// The spatial mean, and a linear layer.
  std::string classifier(const std::string& x, int64_t inputs, int64_t classes) {
    const auto features = op("Flatten", {op("GlobalAveragePool", {x})});
    return op("Gemm", {features, constant(filters({classes, inputs}))}, {{"transB", 1}});
  }

  std::shared_ptr<const Dataset> samples(int64_t count) {
    return std::make_shared<MemoryDataset>(random.normal({count, 4, 8, 8}));
  }

  Tensor output_of(const Graph& graph, const Tensor& x) {
    return Session(Model(graph), pool).run({&x, 1})[0].copy();
  }

  QuantizeResult quantized(const Graph& graph) {
    return quantize(graph, 0, calibration, held_out, options, pool);
  }

  std::string over_budget_message(const Graph& graph) {
    try {
      quantized(graph);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kOverBudget) return error.what();
    }
    return "";
  }

  static double least_sqnr(const QuantizeResult& result) {
    const Comparison missing{.min_sqnr_db = 0};
    return result.evaluation.value_or(Evaluation{}).against.value_or(missing).min_sqnr_db;
  }

  Random random;
  ThreadPool pool{2};
  QuantizeOptions options{.timing_seconds = 0};
  std::shared_ptr<const Dataset> calibration = samples(64);
  std::shared_ptr<const Dataset> held_out = samples(16);
};

/// `tensor`, with each entry along `axis` multiplied by its own factor.
inline Tensor scaled_along(const Tensor& tensor, size_t axis, const std::vector<float>& factors) {
  std::vector<float> values = tensor.to_vector<float>();
  const int64_t stride = element_count(std::span(tensor.shape()).subspan(axis + 1));
  for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[i / stride % factors.size()];
  return Tensor::of(tensor.shape(), values);
}

}  // namespace bitfold::test
