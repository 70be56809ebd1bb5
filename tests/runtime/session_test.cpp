#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "runtime/arena.h"
#include "runtime/quantized_builder.h"
#include "support/compare.h"

namespace {
std::atomic<int64_t> heap_allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++heap_allocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace bitfold {
namespace {

/// A small network with every kind of integer step.
Graph quantized_network() {
  test::Random random(3);
  test::QuantizedBuilder b;
  const auto weights = [&](const Shape& shape) {
    const float scale =
        0.02F / std::sqrt(static_cast<float>(element_count(shape)) / static_cast<float>(shape[0]));
    return b.per_channel(random.integers(DType::kInt8, shape, -127, 127),
                         random.uniform({shape[0]}, scale / 2, scale));
  };
  const auto conv = [&](const std::string& x, const Shape& shape, int64_t groups = 1) {
    return b.op("Conv", {x, weights(shape), b.constant(random.normal({shape[0]}, 0.2F))},
                {{"group", groups}, {"pads", Shape(4, shape[2] / 2)}});
  };
  const auto x = b.round_trip(b.input("x", {Dim::symbol("batch"), 3, 22, 18}), 0.03F, 128);
  const auto gains = b.constant(random.uniform({24, 1, 1}, 0.5F, 2));
  const auto stem =
      b.round_trip(b.op("Mul", {b.op("HardSwish", {conv(x, {24, 3, 3, 3})}), gains}), 0.02F, 20);
  const auto small = b.round_trip(
      b.op("MaxPool", {stem}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}}), 0.02F,
      20);
  const auto wide = b.round_trip(b.op("Relu", {conv(small, {72, 24, 1, 1})}), 0.02F, 0);
  const auto mixed = b.round_trip(conv(wide, {72, 1, 5, 5}, 72), 0.03F, 120);
  const auto mean = b.round_trip(b.op("GlobalAveragePool", {mixed}), 0.02F, 120);
  const auto gate = b.round_trip(b.op("Sigmoid", {conv(mean, {72, 72, 1, 1})}), 1.0F / 255, 0);
  const auto gated = b.round_trip(b.op("Mul", {mixed, gate}), 0.02F, 125);
  const auto block = b.round_trip(b.op("Add", {conv(gated, {24, 72, 3, 3}), small}), 0.03F, 60);
  const auto bent = b.round_trip(b.op("Tanh", {block}), 0.008F, 128);
  const auto sum = b.round_trip(b.op("Relu", {b.op("Add", {bent, small})}), 0.025F, 3);
  const auto both = b.round_trip(b.op("Concat", {sum, wide}, {{"axis", 1}}), 0.025F, 3);
  const auto pooled = b.round_trip(
      b.op("AveragePool", {both}, {{"kernel_shape", Shape{4, 4}}, {"strides", Shape{4, 4}}}), 0.02F,
      0);
  return b.build({b.op("Gemm", {b.op("Flatten", {pooled}), weights({10, 384})}, {{"transB", 1}})});
}

TEST(Session, SameBitsOnEveryKernelSetThreadCountAndBatchSize) {
  const Graph graph = quantized_network();
  const Tensor x = test::Random().normal({7, 3, 22, 18});
  const Tensor expected = test::run_once(graph, x, supported_kernel_sets()[0]);
  ASSERT_FALSE(test::all_close(expected.rows(0, 1), expected.rows(1, 2), 1e-3));
  for (const KernelSet* set : supported_kernel_sets()) {
    const Model model(graph, {.kernels = set});
    for (const int threads : {1, 2, 3}) {
      ThreadPool pool(threads);
      Session session(model, pool);
      for (const auto& [begin, end] : {std::pair{0, 1}, {1, 3}, {0, 7}, {6, 7}, {3, 6}}) {
        const Tensor part = x.rows(begin, end);
        ASSERT_TRUE(test::identical(session.run({&part, 1})[0], expected.rows(begin, end)))
            << set->name << ", " << threads << " threads, samples " << begin << " to " << end;
      }
    }
  }
}

TEST(Session, QuantizesOnceAndStaysInIntegers) {
  ThreadPool pool(1);
  const Tensor x = test::Random().normal({1, 3, 22, 18});
  const std::vector<StepInfo> steps = Session(Model(quantized_network()), pool).steps({&x, 1});
  EXPECT_EQ(steps[0].op, "QuantizeLinear");
  EXPECT_EQ(steps.back().op, "Linear");
  for (const StepInfo& step : std::span(steps).subspan(1)) EXPECT_TRUE(step.integer) << step.name;
}

TEST(Session, FusedNetworkAgreesWithItsOperatorsInFloat) {
  // Dequantized by a scale that is no constant, nothing is fused or computed in integers.
  Graph plain = quantized_network();
  for (Node& node : plain.nodes) {
    if (node.op != "DequantizeLinear" || plain.constant(node.inputs[0]) != nullptr) continue;
    node.inputs[1] += "_hidden";
  }
  for (const auto& [name, value] : plain.constants) {
    if (value.rank() == 0) plain.nodes.push_back({"Add", {name, "nothing"}, {name + "_hidden"}});
  }
  plain.inputs.push_back({"nothing", ValueType::of(DType::kFloat32, {})});
  const std::vector inputs{test::Random().normal({3, 3, 22, 18}), Tensor::scalar(0.0F)};
  ThreadPool pool(1);
  Session session(Model(plain), pool);
  for (const StepInfo& step : session.steps(inputs)) EXPECT_FALSE(step.integer && step.macs > 0);
  EXPECT_GT(test::sqnr_db(test::run_once(quantized_network(), inputs[0]), session.run(inputs)[0]),
            45);
}

TEST(Session, AllocatesNothingAfterTheFirstCall) {
  ThreadPool pool(2);
  Session session(Model(quantized_network()), pool);
  const Tensor x = test::Random().normal({2, 3, 22, 18});
  const int64_t at_start = heap_allocations;
  session.run({&x, 1});
  const int64_t after_first = heap_allocations;
  session.run({&x, 1});
  const int64_t after_second = heap_allocations;
  EXPECT_GT(after_first, at_start);
  EXPECT_EQ(after_second, after_first);
}

TEST(Session, ThreadsShareOneModel) {
  const Model model(quantized_network());
  const Tensor x = test::Random().normal({2, 3, 22, 18});
  std::vector<Tensor> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Tensor& result : results) {
    threads.emplace_back([&] {
      ThreadPool pool(1);
      result = Session(model, pool).run({&x, 1})[0].copy();
    });
  }
  for (std::thread& thread : threads) thread.join();
  const Tensor expected = test::run_once(quantized_network(), x);
  for (const Tensor& result : results) EXPECT_TRUE(test::identical(result, expected));
}

TEST(Session, StripsGiveTheBitsOfWholeLayers) {
  test::Random random;
  test::QuantizedBuilder b;
  const auto conv = [&](const std::string& x, const Shape& shape) {
    const auto w =
        b.per_channel(random.integers(DType::kInt8, shape, -127, 127), Tensor::scalar(2e-3F));
    return b.op("Conv", {x, w}, {{"pads", Shape(4, shape[2] / 2)}});
  };
  const auto x = b.round_trip(b.input("x", {2, 3, 202, 150}), 0.03F, 128);
  const auto residual =
      b.dequantize(b.constant(random.integers(DType::kUint8, {2, 8, 101, 75}, 0, 255)), 0.01F, 7);
  const auto wide = b.quantize(conv(x, {64, 3, 3, 3}), 0.02F, 90);
  const auto pooled =
      b.op("MaxPool", {b.dequantize(wide, 0.02F, 90)},
           {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"ceil_mode", 1}});
  const auto y = b.round_trip(b.op("Add", {conv(pooled, {8, 64, 1, 1}), residual}), 0.03F, 100);
  const Tensor input = random.normal({2, 3, 202, 150});
  // A value that is an output must exist whole, which keeps its layers apart.
  const Tensor expected = test::run_once(b.build({y, b.dequantize(wide, 1, 0), pooled}), input);
  for (const int threads : {1, 3}) {
    ThreadPool pool(threads);
    Session session(Model(b.build({y})), pool);
    EXPECT_TRUE(test::identical(session.run({&input, 1})[0], expected));
    EXPECT_THAT(session.steps({&input, 1}),
                testing::Contains(testing::Field(&StepInfo::kernel, testing::HasSubstr("strips"))));
    EXPECT_EQ(session.time_steps({&input, 1}).size(), session.steps({&input, 1}).size());
  }
}

TEST(Session, AddsThatBroadcastOpenSizesAreNotResiduals) {
  test::GraphBuilder b;
  const auto x = b.input("x", {1, 1, Dim::symbol("height"), 1});
  const auto doubled = b.op("Conv", {x, b.constant(Tensor::of<float>({1, 1, 1, 1}, {2}))});
  const auto sum = b.op("Add", {doubled, b.input("other", {1, 1, Dim::symbol("rows"), 1})});
  ThreadPool pool(1);
  Session session(Model(b.build({sum})), pool);
  const std::vector inputs{Tensor::of<float>({1, 1, 2, 1}, {1, 2}),
                           Tensor::of<float>({1, 1, 1, 1}, {10})};
  EXPECT_THAT(session.run(inputs)[0].to_vector<float>(), testing::ElementsAre(12, 14));
}

TEST(Session, StridedResidualsOfOpenSizeAreFused) {
  test::Random random;
  test::GraphBuilder b;
  const auto x = b.input("x", {Dim(), 4, Dim(), Dim()});
  const auto branch = [&](int64_t size) {
    return b.op("Conv", {x, b.constant(random.normal({4, 4, size, size}))},
                {{"strides", Shape{2, 2}}, {"pads", Shape(4, size / 2)}});
  };
  const Model model(b.build({b.op("Add", {branch(3), branch(1)})}));
  EXPECT_THAT(test::ops_of(model.graph()), testing::Not(testing::Contains("Add")));
}

TEST(Session, RejectsInputsThatDoNotFit) {
  const Graph graph = quantized_network();
  const auto run = [&](DType dtype, const Shape& shape) {
    return [=] { test::run_once(graph, Tensor::zeros(dtype, shape)); };
  };
  EXPECT_TRUE(test::rejects(run(DType::kFloat32, {1, 3, 22}), "must be [batch, 3, 22, 18]"));
  EXPECT_TRUE(test::rejects(run(DType::kInt32, {1, 3, 22, 18}), "must be float32"));
}

TEST(Session, NamesTheFirstFaultyNodeOnAnyNumberOfThreads) {
  const Tensor x = Tensor::zeros(DType::kFloat32, {2, 4});
  Graph graph{.inputs = {{"x", ValueType::of(x.dtype(), x.shape())}}, .outputs = {{"y"}}};
  graph.constants["w"] = Tensor::zeros(DType::kFloat32, {4, 3});
  // Binding rejects each layer's residual, and inference rejects the sum.
  for (int i = 0; i < 8; ++i) {
    graph.nodes.push_back({"bitfold.Linear", {"x", "w", "", "x"}, {fmt::format("layer{}", i)}});
  }
  graph.nodes.push_back({"Add", {"x", "layer7"}, {"y"}});
  for (const int threads : {1, 4}) {
    ThreadPool pool(threads);
    Session session(Model::of_lowered(graph), pool);
    EXPECT_TRUE(test::rejects([&] { session.run(std::vector{x}); }, "layer0"));
  }
}

TEST(Session, ShowsObservedValues) {
  test::GraphBuilder b;
  const auto doubled = b.op(
      "Conv", {b.input("x", {1, 1, 1, 2}), b.constant(Tensor::of<float>({2, 1, 1, 1}, {2, -2}))});
  ThreadPool pool(1);
  Session session(Model(b.build({b.op("Relu", {doubled})}), {.observed = {doubled}}), pool);
  const Tensor x = Tensor::of<float>({1, 1, 1, 2}, {1, 3});
  std::vector<float> seen;
  const Tensor y = session.run({&x, 1}, [&](const Observation& observation) {
    EXPECT_TRUE(observation.channels_last);
    seen = observation.value.to_vector<float>();
  })[0];
  EXPECT_THAT(seen, testing::ElementsAre(2, -2, 6, -6));
  EXPECT_THAT(y.to_vector<float>(), testing::ElementsAre(2, 6, 0, 0));
}

TEST(Arena, BlocksInUseTogetherNeverOverlap) {
  test::Random random;
  std::vector<Lifetime> blocks;
  int64_t total = 0;
  for (size_t step = 0; step < 200; ++step) {
    blocks.push_back({random.integer(1, 5000), step, step + random.integer(0, 5)});
    total += blocks.back().bytes;
  }
  const ArenaLayout layout = lay_out_arena(blocks);
  EXPECT_LT(layout.bytes, total / 10);
  for (size_t a = 0; a < blocks.size(); ++a) {
    ASSERT_LE(layout.offsets[a] + blocks[a].bytes, layout.bytes);
    for (size_t b = a + 1; b <= blocks[a].last_step && b < blocks.size(); ++b) {
      ASSERT_TRUE(layout.offsets[a] + blocks[a].bytes <= layout.offsets[b] ||
                  layout.offsets[b] + blocks[b].bytes <= layout.offsets[a]);
    }
  }
}

}  // namespace
}  // namespace bitfold
