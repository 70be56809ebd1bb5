// Convolutions of seeded random shapes, on every kernel set, against the definition.
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/quantized_builder.h"
#include "support/compare.h"

namespace bitfold {
namespace {

struct ConvCase {
  Shape input;
  Shape weights;
  Shape output;
  int64_t groups;
  Shape strides;
  Shape dilations;
  Shape pads;

  NameMap<Attribute> attributes() const {
    return {{"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }
  std::string text() const {
    return shape_text(input) + " * " + shape_text(weights) + " strides " + shape_text(strides) +
           " dilations " + shape_text(dilations) + " pads " + shape_text(pads);
  }
};

ConvCase draw_conv(test::Random& random) {
  const int64_t kind = random.integer(0, 4);
  const bool depthwise = kind == 0;
  const bool pointwise = kind == 1;
  const int64_t groups = depthwise ? random.integer(2, 140) : kind == 2 ? random.integer(2, 3) : 1;
  const int64_t inputs = depthwise ? 1 : random.integer(1, pointwise ? 70 : 12);
  const int64_t outputs = depthwise ? 1 : random.integer(1, 90 / groups);
  const int64_t batch = random.integer(1, 3);
  ConvCase c{
      {batch, groups * inputs}, {groups * outputs, inputs}, {batch, groups * outputs}, groups};
  c.pads.resize(4);
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t kernel = pointwise ? 1 : random.integer(1, depthwise ? 7 : 4);
    c.strides.push_back(random.integer(0, 3) == 0 ? random.integer(2, 3) : 1);
    c.dilations.push_back(random.integer(0, 4) == 0 ? 2 : 1);
    c.pads[axis] = pointwise ? 0 : random.integer(0, 2);
    c.pads[axis + 2] = pointwise ? 0 : random.integer(0, 2);
    const int64_t reach = (kernel - 1) * c.dilations[axis] + 1 - c.pads[axis] - c.pads[axis + 2];
    const int64_t size = std::max(reach, random.integer(1, 9));
    c.input.push_back(size);
    c.weights.push_back(kernel);
    c.output.push_back((size - reach) / c.strides[axis] + 1);
  }
  return c;
}

/// `bias + sum w (x - zero)`, straight from the definition.
std::vector<double> reference_sums(const ConvCase& c, const Tensor& input, double zero,
                                   const Tensor& weights, const Tensor& bias) {
  const std::vector<double> xs = input.to_vector<double>();
  const std::vector<double> ws = weights.to_vector<double>();
  const std::vector<double> biases = bias.to_vector<double>();
  const int64_t outputs = c.output[1];
  const int64_t pixels = c.output[2] * c.output[3];
  const int64_t taps = c.weights[2] * c.weights[3];
  const int64_t depth = c.weights[1];
  const int64_t area = c.input[2] * c.input[3];
  std::vector<double> sums(element_count(c.output));
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const int64_t output = i / pixels % outputs;
    const int64_t channel =
        i / pixels / outputs * c.input[1] + output / (outputs / c.groups) * depth;
    sums[i] = biases[output];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row =
          i % pixels / c.output[3] * c.strides[0] + tap / c.weights[3] * c.dilations[0] - c.pads[0];
      const int64_t column =
          i % c.output[3] * c.strides[1] + tap % c.weights[3] * c.dilations[1] - c.pads[1];
      if (row < 0 || row >= c.input[2] || column < 0 || column >= c.input[3]) continue;
      const double* x = &xs[channel * area + row * c.input[3] + column];
      const double* w = &ws[output * depth * taps + tap];
      for (int64_t k = 0; k < depth; ++k) sums[i] += w[k * taps] * (x[k * area] - zero);
    }
  }
  return sums;
}

Dims fixed(const Shape& shape) {
  return {shape.begin(), shape.end()};
}

/// Shapes large enough to be cut into several bands and panels, then the random ones.
std::vector<ConvCase> conv_cases(test::Random& random, int count) {
  std::vector<ConvCase> cases{
      {{1, 4, 90, 70}, {40, 4, 3, 3}, {1, 40, 90, 70}, 1, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{5, 24, 7, 7}, {130, 24, 3, 3}, {5, 130, 7, 7}, 1, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{1, 70, 61, 40}, {70, 1, 3, 3}, {1, 70, 31, 20}, 70, {2, 2}, {1, 1}, {1, 1, 1, 1}},
      {{2, 16, 45, 45}, {48, 16, 1, 1}, {2, 48, 45, 45}, 1, {1, 1}, {1, 1}, {0, 0, 0, 0}},
  };
  while (std::ssize(cases) < count) cases.push_back(draw_conv(random));
  return cases;
}

TEST(Convolution, FloatMatchesTheDefinition) {
  test::Random random(1);
  for (const ConvCase& c : conv_cases(random, 60)) {
    const Tensor x = random.normal(c.input);
    const Tensor w = random.normal(c.weights, 0.2F);
    const Tensor bias = random.normal({c.weights[0]});
    const Tensor residual = random.normal(c.output);
    const bool fused = random.integer(0, 1) == 1;
    test::GraphBuilder b;
    std::string y = b.op("Conv", {b.input("x", fixed(c.input)), b.constant(w), b.constant(bias)},
                         c.attributes());
    if (fused) y = b.op("Relu", {b.op("Add", {y, b.constant(residual)})});

    std::vector<double> sums = reference_sums(c, x, 0, w, bias);
    for (size_t i = 0; fused && i < sums.size(); ++i) {
      sums[i] = std::max(0.0, sums[i] + residual.values<float>()[i]);
    }
    const Tensor expected = Tensor::of(c.output, sums).cast(DType::kFloat32);
    for (const KernelSet* set : supported_kernel_sets()) {
      const auto threads = static_cast<int>(random.integer(1, 3));
      ASSERT_TRUE(test::all_close(test::run_once(b.build({y}), x, set, threads), expected, 1e-4))
          << set->name << ": " << c.text();
    }
  }
}

TEST(Convolution, Int8HasExactlyTheBitsOfTheDefinition) {
  test::Random random(2);
  for (const ConvCase& c : conv_cases(random, 100)) {
    // Inputs have a scale of 1, so that the bias has the scales of the weights.
    const auto x_zero = static_cast<uint8_t>(random.integer(0, 1) * random.integer(0, 255));
    const auto y_zero = static_cast<uint8_t>(random.integer(0, 255));
    const float y_scale = random.integer(0, 9) == 0 ? 1e-7F : 1.7F;
    const Tensor x = random.integers(DType::kUint8, c.input, 0, 255);
    const Tensor w = random.integers(DType::kInt8, c.weights, -128, 127);
    const Tensor bias = random.integers(DType::kInt32, {c.weights[0]}, -9999, 9999);
    const Tensor scales = random.uniform({c.weights[0]}, 0.001F, 0.004F);
    const Tensor residual = random.integers(DType::kUint8, c.output, 0, 255);
    const bool add = random.integer(0, 1) == 1;
    const bool relu = random.integer(0, 1) == 1;
    test::QuantizedBuilder b;
    std::string y = b.op("Conv",
                         {b.dequantize(b.input("x", fixed(c.input), DType::kUint8), 1, x_zero),
                          b.per_channel(w, scales), b.per_channel(bias, scales)},
                         c.attributes());
    if (add) y = b.op("Add", {y, b.dequantize(b.constant(residual), 0.3F, 90)});
    if (relu) y = b.op("Relu", {y});
    const Graph graph = b.build({b.quantize(y, y_scale, y_zero)}, DType::kUint8);

    std::vector<double> codes = reference_sums(c, x, x_zero, w, bias);
    for (size_t i = 0; i < codes.size(); ++i) {
      const float scale = scales.values<float>()[i / (c.output[2] * c.output[3]) % c.output[1]];
      float steps = static_cast<float>(codes[i]) * (scale / y_scale);
      if (add)
        steps =
            std::fma(static_cast<float>(residual.values<uint8_t>()[i] - 90), 0.3F / y_scale, steps);
      codes[i] = std::clamp<double>(std::nearbyint(steps) + y_zero, relu ? y_zero : 0, 255);
    }
    const Tensor expected = Tensor::of(c.output, codes).cast(DType::kUint8);
    for (const KernelSet* set : supported_kernel_sets()) {
      const auto threads = static_cast<int>(random.integer(1, 3));
      ASSERT_TRUE(test::identical(test::run_once(graph, x, set, threads), expected))
          << set->name << ": " << c.text();
    }
  }
}

/// The product of a row of 255s and a column of `weight`s.
void expect_full_scale_product(int64_t depth, int8_t weight, bool integer) {
  test::QuantizedBuilder b;
  const Tensor w = Tensor::of({depth, 1}, std::vector<int8_t>(depth, weight));
  const Graph graph =
      b.build({b.op("MatMul", {b.dequantize(b.input("x", {1, depth}, DType::kUint8), 1, 0),
                               b.per_channel(w, Tensor::scalar(1.0F))})});
  const Tensor x = Tensor::of({1, depth}, std::vector<uint8_t>(depth, 255));
  const double exact = 255.0 * weight * static_cast<double>(depth);
  for (const KernelSet* set : supported_kernel_sets()) {
    ThreadPool pool(1);
    Session session(Model(graph, {.kernels = set}), pool);
    EXPECT_EQ(session.steps({&x, 1}).back().integer, integer);
    EXPECT_NEAR(session.run({&x, 1})[0].values<float>()[0], exact,
                std::abs(exact) * (integer ? 1e-7 : 1e-2));
  }
}

TEST(Convolution, FullScaleProductsDoNotSaturate) {
  expect_full_scale_product(65000, 127, true);
  expect_full_scale_product(65000, -128, true);
}

TEST(Convolution, SumsBeyondInt32RunInFloat) {
  expect_full_scale_product(67000, 127, false);
}

}  // namespace
}  // namespace bitfold
