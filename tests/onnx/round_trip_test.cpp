#include <gmock/gmock.h>

#include "onnx/model_file.h"
#include "support/compare.h"
#include "support/graph_builder.h"
#include "support/random.h"
#include "support/temporary_directory.h"

namespace bitfold::test {
namespace {

/// A model with something of everything that the format holds.
Graph varied_model() {
  GraphBuilder b(17);
  const auto x = b.input("x", {Dim::symbol("batch"), Dim(), 3});
  const auto flag = b.input("flag", {}, DType::kBool);
  const auto w = b.constant(Random().normal({3, 2}), "w");
  b.add({"org.example.Thing",
         {x, "", w, flag, b.ints({1, -2})},
         {"y", "", "z"},
         {{"int", -5},
          {"zero", 0},
          {"float", 0.25F},
          {"string", "text"},
          {"tensor", Tensor::vector<int32_t>({7, 8})},
          {"ints", Ints{1, -1}},
          {"no_ints", Ints{}},
          {"floats", std::vector<float>{0.5F, 2}},
          {"strings", std::vector<std::string>{"a", ""}}},
         "thing"});
  Graph graph = b.build({b.op("Relu", {"y"}), "z"});
  graph.name = "varied";
  graph.metadata = {{"bitfold.format", "1"}, {"empty", ""}};
  return graph;
}

TEST(RoundTrip, KeepsNodesAttributesPortsAndMetadata) {
  const Graph graph = parse_onnx(serialize_onnx(varied_model()));
  EXPECT_EQ(graph.name, "varied");
  EXPECT_EQ(graph.opset, 17);
  EXPECT_EQ(graph.metadata, varied_model().metadata);
  EXPECT_EQ(dims_text(graph.inputs[0].type.dims.value_or(Dims())), "[batch, ?, 3]");
  EXPECT_EQ(graph.inputs[1].type.dtype, DType::kBool);
  EXPECT_EQ(graph.inputs[1].type.dims, Dims());
  EXPECT_FALSE(graph.outputs[0].type.dims);
  const Node& node = graph.nodes[0];
  EXPECT_EQ(node.description(), "thing (org.example.Thing)");
  EXPECT_EQ(node.inputs, varied_model().nodes[0].inputs);
  EXPECT_THAT(node.outputs, testing::ElementsAre("y", "", "z"));
  EXPECT_EQ(node.get<int64_t>("int"), -5);
  EXPECT_EQ(node.get<int64_t>("zero"), 0);
  EXPECT_EQ(node.get<float>("float"), 0.25F);
  EXPECT_EQ(node.get<std::string>("string"), "text");
  EXPECT_TRUE(identical(node.get<Tensor>("tensor"), Tensor::vector<int32_t>({7, 8})));
  EXPECT_EQ(node.get<Ints>("ints"), (Ints{1, -1}));
  EXPECT_EQ(node.get<Ints>("no_ints"), Ints());
  EXPECT_THAT(node.get<std::vector<float>>("floats"), testing::ElementsAre(0.5F, 2));
  EXPECT_THAT(node.get<std::vector<std::string>>("strings"), testing::ElementsAre("a", ""));
  EXPECT_TRUE(identical(serialize_onnx(graph), serialize_onnx(varied_model())));
}

TEST(RoundTrip, KeepsTensorsOfEveryTypeAndShape) {
  Random random;
  Graph graph = varied_model();
  for (const int number : {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 21, 22}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{3, 5}, Shape{2049}}) {
      graph.constants[std::to_string(number) + shape_text(shape)] =
          random.integers(dtype_from_onnx(number), shape, 0, 7);
    }
  }
  const Graph read = parse_onnx(serialize_onnx(graph));
  for (const auto& [name, value] : graph.constants) {
    EXPECT_TRUE(identical(read.constants.at(name), value)) << name;
  }
}

TEST(Writer, AlignsWeightsSoThatTheyAreReadInPlace) {
  // Sizes on both sides of 16,384 bytes, where a length takes one more byte to write.
  Graph graph = varied_model();
  graph.constants.clear();
  graph.nodes = {{"Split", {"x"}, {graph.outputs[0].name, "z"}}};
  int64_t payload = 0;
  for (int64_t size = 4060; size < 4100; ++size) {
    graph.constants[std::string(size % 70 + 1, 'w')] = Tensor::zeros(DType::kFloat32, {size});
    payload += size * 4;
  }
  const Tensor file = serialize_onnx(graph);
  EXPECT_LT(file.size(), payload * 101 / 100);
  for (const auto& [name, value] : parse_onnx(file).constants) {
    const int64_t offset = value.data() - file.data();
    EXPECT_TRUE(offset > 0 && offset < file.size() && offset % 64 == 0) << name;
  }
}

TEST(Writer, MovesWeightsToASecondFileOnlyPastTheLimit) {
  Graph graph = varied_model();
  graph.constants["large"] = Random().normal({1025});
  graph.constants["larger"] = Random().normal({3, 700});
  name_external_data(graph, "weights.data");
  const Tensor whole = serialize_onnx(graph);
  EXPECT_EQ(serialize_model(graph, whole.size()).external_name, "");

  const ModelBytes bytes = serialize_model(graph, whole.size() - 1);
  EXPECT_EQ(parse_onnx(bytes).constants.at("larger").data(), bytes.external.data() + 2 * 4096);
  const TemporaryDirectory folder;
  folder.write("weights.data", bytes.external);
  const StoredModel stored = read_stored_model(folder.write("model.onnx", bytes.model));
  EXPECT_EQ(stored.bytes, bytes.size());
  EXPECT_TRUE(identical(serialize_onnx(stored.graph), whole));
}

TEST(Reader, RejectsEveryTruncationAndNamesTheFile) {
  const Tensor file = serialize_onnx(varied_model());
  for (int64_t size = 0; size < file.size(); ++size) {
    EXPECT_TRUE(rejects([&] { parse_onnx(file.rows(0, size).copy()); }, "ONNX model")) << size;
  }
  const TemporaryDirectory folder;
  const auto path = folder.write("half.onnx", file.rows(0, file.size() / 2));
  EXPECT_TRUE(rejects([&] { read_onnx(path); }, "half.onnx: the file is truncated"));
}

TEST(Reader, GivesAGraphOrAnErrorForCorruptBytes) {
  const Tensor file = serialize_onnx(varied_model());
  Random random;
  int rejected = 0;
  constexpr int kTrials = 5000;
  for (int trial = 0; trial < kTrials; ++trial) {
    Tensor corrupt = file.copy();
    for (int i = 0; i <= trial % 3; ++i) {
      corrupt.mutable_values<uint8_t>()[random.integer(0, file.size() - 1)] =
          random.integer(0, 255);
    }
    try {
      serialize_onnx(parse_onnx(corrupt));  // Writing reads every element.
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kBadInput) << error.what();
      ++rejected;
    }
  }
  EXPECT_GT(rejected, kTrials / 10);
  EXPECT_LT(rejected, kTrials);
}

}  // namespace
}  // namespace bitfold::test
