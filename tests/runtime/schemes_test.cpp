// Every form of weights and activations, against the same layer on plain floats.
#include <gmock/gmock.h>

#include "graph/own_format.h"
#include "onnx/model_file.h"
#include "passes/weight_nodes.h"
#include "runtime/quantized_builder.h"
#include "support/compare.h"

namespace bitfold {
namespace {

enum class Scaling { kTensor, kChannel, kGroup, kMultipliers };
enum class Inputs { kFloat, kStatic, kNarrow, kWide, kDynamic };

struct WeightForm {
  int bits;
  /// kUndefined for a linear grid.
  DType table = DType::kUndefined;
  Scaling scaling = Scaling::kChannel;
  bool affine = false;
};

struct DrawnWeights {
  EncodedWeights encoded;
  Tensor values;
};

/// Random weights, with their values worked out element by element.
DrawnWeights draw_weights(test::Random& random, const Shape& shape, int64_t axis, WeightForm form) {
  if (form.bits == 16) {
    const Tensor halves = random.normal(shape, 1e-3F).cast(DType::kFloat16);
    return {EncodedWeights::of_floats(halves, axis), halves.cast(DType::kFloat32)};
  }
  const int64_t entries = int64_t{1} << form.bits;
  const Tensor labels = random.integers(DType::kUint8, shape, 0, entries - 1);
  EncodedWeights w{shape, form.bits, pack_labels(labels, form.bits), linear_table(form.bits), axis};
  if (form.table != DType::kUndefined) w.table = random.integers(form.table, {entries}, -127, 127);
  const bool grouped = form.scaling == Scaling::kGroup || form.scaling == Scaling::kMultipliers;
  w.group_size = grouped ? std::min<int64_t>(24, shape[1 - axis]) : 0;
  const Shape channels = form.scaling == Scaling::kTensor ? Shape{} : Shape{w.outputs()};
  const Shape finest = grouped ? w.group_shape() : channels;
  w.scales = random.uniform(form.scaling == Scaling::kGroup ? finest : channels, 1e-4F, 2e-4F);
  if (form.scaling == Scaling::kMultipliers)
    w.multipliers = random.integers(DType::kUint8, finest, 1, 8);
  if (form.affine) w.zeros = random.integers(DType::kInt8, finest, -entries / 2, entries / 2 - 1);

  const auto floats = [](const std::optional<Tensor>& part, float absent) {
    return part ? part->to_vector<float>() : std::vector{absent};
  };
  const std::vector<float> table = w.table.to_vector<float>();
  const std::vector<float> scales = floats(w.scales, 1);
  const std::vector<float> multipliers = floats(w.multipliers, 1);
  const std::vector<float> zeros = floats(w.zeros, 0);
  const int64_t taps = labels.size() / shape[0] / shape[1];
  std::vector<float> values = labels.to_vector<float>();
  for (int64_t i = 0; i < labels.size(); ++i) {
    int64_t at[] = {i / taps / shape[1], i / taps % shape[1]};
    const int64_t channel = at[axis];
    if (grouped) at[1 - axis] /= w.group_size;
    const int64_t place = grouped ? (at[0] * finest[1] + at[1]) * taps + i % taps : channel;
    const float scale = scales[(form.scaling == Scaling::kGroup ? place : channel) % scales.size()];
    values[i] = (table[static_cast<size_t>(values[i])] - zeros[place % zeros.size()]) *
                multipliers[place % multipliers.size()] * scale;
  }
  return {w, Tensor::of(shape, values)};
}

std::string add_weights(test::GraphBuilder& b, const EncodedWeights& weights) {
  return write_weights(
      weights, {[&](const Tensor& value) { return b.constant(value); },
                [&](const Node& node) { return b.op(node.op, node.inputs, node.attributes); }});
}

std::string add_rounding(test::QuantizedBuilder& b, const std::string& x, Inputs inputs,
                         const Shape& axes) {
  const auto code = [&](auto value) { return b.constant(Tensor::scalar(value)); };
  switch (inputs) {
    case Inputs::kFloat:
      return x;
    case Inputs::kStatic:
      return b.round_trip(x, 0.03F, 100);
    case Inputs::kNarrow:
      return b.dequantize(b.op("Clip", {b.quantize(x, 0.2F, 9), "", code(uint8_t{15})}), 0.2F, 9);
    case Inputs::kWide: {
      const std::string codes = b.op("QuantizeLinear", {x, b.scalar(1e-4F), code(uint16_t{30001})});
      return b.op("DequantizeLinear", {codes, b.scalar(1e-4F), code(uint16_t{30001})});
    }
    case Inputs::kDynamic:
      return b.op(std::string(kDynamicRoundOp), {x, b.ints(axes), b.scalar(255)});
  }
  return x;
}

/// As a file would give it.
Graph as_written(Graph graph) {
  graph.metadata[std::string(kFormatKey)] = kFormatVersion;
  return parse_onnx(serialize_onnx(graph));
}

struct LayerCase {
  std::string op;
  Shape input;
  Shape weights;
  NameMap<Attribute> attributes;
};

const LayerCase kPackedConv{"Conv", {2, 56, 5, 4}, {101, 56, 3, 3}, {{"pads", Shape{1, 1, 1, 1}}}};
const LayerCase kPackedProduct{"MatMul", {2, 3, 200}, {200, 270}};
const LayerCase kSmallConv{"Conv", {2, 3, 6, 5}, {7, 3, 3, 3}, {{"pads", Shape{1, 0, 1, 2}}}};
const LayerCase kDepthwise{
    "Conv", {2, 20, 6, 5}, {20, 1, 3, 3}, {{"pads", Shape{1, 1, 1, 1}}, {"group", 20}}};

/// Checks results on every kernel set, and that the layer's kernel has `kernel` in its name.
void check_layer(const LayerCase& layer, WeightForm form, Inputs inputs,
                 const std::string& kernel) {
  SCOPED_TRACE(fmt::format("{} {}, {} bits, scaling {}, inputs {}", layer.op,
                           shape_text(layer.weights), form.bits, static_cast<int>(form.scaling),
                           static_cast<int>(inputs)));
  test::Random random(form.bits);
  const bool conv = layer.op == "Conv";
  const DrawnWeights weights = draw_weights(random, layer.weights, conv ? 0 : 1, form);
  const Tensor x = random.normal(layer.input);
  const auto build = [&](bool encoded) {
    test::QuantizedBuilder b;
    const std::string input = b.input("x", {layer.input.begin(), layer.input.end()});
    const std::string rounded = add_rounding(b, input, inputs, conv ? Shape{1, 2, 3} : Shape{-1});
    const std::string w = encoded ? add_weights(b, weights.encoded) : b.constant(weights.values);
    return as_written(b.build({b.op(layer.op, {rounded, w}, layer.attributes)}));
  };
  const Tensor expected = test::run_once(build(false), x);
  const Graph graph = build(true);
  std::optional<Tensor> first;
  for (const KernelSet* set : supported_kernel_sets()) {
    ThreadPool pool(first ? 2 : 1);
    Session session(Model(graph, {.kernels = set}), pool);
    const Tensor actual = session.run({&x, 1})[0].copy();
    EXPECT_GT(test::sqnr_db(actual, expected), 100) << set->name;
    for (const StepInfo& step : session.steps({&x, 1})) {
      if (step.macs == 0) continue;
      EXPECT_THAT(step.kernel, testing::ContainsRegex(kernel)) << set->name;
      EXPECT_TRUE(!step.integer || test::identical(actual, first.value_or(actual))) << set->name;
    }
    first = first.value_or(actual);
  }
}

TEST(Schemes, CodebooksOfEveryWidthStayPackedAndComputeInIntegers) {
  for (int bits = 1; bits < 8; ++bits) {
    check_layer(bits % 2 == 0 ? kPackedConv : kPackedProduct, {bits, DType::kInt8}, Inputs::kStatic,
                fmt::format("int8.*{}-bit", bits));
  }
  check_layer(kPackedConv, {8, DType::kInt8}, Inputs::kStatic, "int8");
  check_layer(kSmallConv, {3, DType::kInt8}, Inputs::kStatic, "int8");
  check_layer(kDepthwise, {2, DType::kInt8}, Inputs::kStatic, "depthwise int8");
}

TEST(Schemes, GroupsAndZeroPointsComputeInIntegers) {
  for (const LayerCase* layer : {&kPackedConv, &kPackedProduct, &kSmallConv}) {
    check_layer(*layer, {4, {}, Scaling::kMultipliers, true}, Inputs::kStatic, "int8");
    check_layer(*layer, {7, {}, Scaling::kChannel, true}, Inputs::kStatic, "int8");
    check_layer(*layer, {8, {}, Scaling::kChannel, true}, Inputs::kStatic, "int8.*affine");
    check_layer(*layer, {8, {}, Scaling::kTensor, true}, Inputs::kDynamic, "int8.*affine");
  }
}

TEST(Schemes, WeightsAloneStayPacked) {
  for (const LayerCase* layer : {&kPackedConv, &kPackedProduct}) {
    check_layer(*layer, {8}, Inputs::kFloat, "float.*8-bit");
    check_layer(*layer, {4, {}, Scaling::kGroup, true}, Inputs::kFloat, "float.*4-bit");
    check_layer(*layer, {3, DType::kFloat32, Scaling::kTensor}, Inputs::kFloat, "float.*3-bit");
    check_layer(*layer, {8, DType::kFloat32}, Inputs::kFloat, "float.*8-bit");
    check_layer(*layer, {6, DType::kInt16, Scaling::kGroup}, Inputs::kFloat, "float.*6-bit");
    check_layer(*layer, {16}, Inputs::kFloat, "float.*16-bit");
  }
  check_layer(kDepthwise, {16}, Inputs::kFloat, "depthwise float");
}

TEST(Schemes, ActivationsOfEveryKindComputeInIntegers) {
  for (const LayerCase* layer : {&kPackedProduct, &kSmallConv, &kDepthwise}) {
    check_layer(*layer, {8}, Inputs::kNarrow, "int8");
    check_layer(*layer, {8}, Inputs::kWide, "int8");
    check_layer(*layer, {4}, Inputs::kDynamic, "int8.*dynamic");
  }
}

TEST(Schemes, NarrowCodesStopAtTheirLimitInAnEpilogue) {
  test::QuantizedBuilder b;
  const auto w = b.per_channel(Tensor::of<int8_t>({1, 1}, {2}), Tensor::scalar(1.0F));
  const auto y = b.op("MatMul", {b.round_trip(b.input("x", {3, 1}), 0.1F, 128), w});
  const Graph graph = b.build({add_rounding(b, y, Inputs::kNarrow, {})});
  EXPECT_TRUE(test::all_close(test::run_once(graph, Tensor::of<float>({3, 1}, {-5, 0.2F, 5})),
                              Tensor::of<float>({3, 1}, {-1.8F, 0.4F, 1.2F})));
}

TEST(Schemes, EmbeddingsDecodeOnlyTheirRows) {
  test::Random random;
  const DrawnWeights table = draw_weights(random, {50, 61}, 0, {3, {}, Scaling::kGroup, true});
  test::GraphBuilder b;
  const Graph graph = as_written(b.build(
      {b.op("Gather", {add_weights(b, table.encoded), b.input("ids", {2}, DType::kInt64)})}));
  const Tensor rows = test::run_once(graph, Tensor::vector<int64_t>({7, -1}));
  EXPECT_TRUE(test::all_close(rows.rows(0, 1), table.values.rows(7, 8), 1e-9));
  EXPECT_TRUE(test::all_close(rows.rows(1, 2), table.values.rows(49, 50), 1e-9));
  EXPECT_THAT(test::ops_of(Model(graph).graph()), testing::ElementsAre("bitfold.Embedding"));
  EXPECT_TRUE(test::rejects(
      [&] {
        test::run_once(graph, Tensor::vector<int64_t>({0, 50}));
      },
      "index 50"));
}

}  // namespace
}  // namespace bitfold
