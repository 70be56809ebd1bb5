#include "graph/patch.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "graph/links.h"
#include "support/compare.h"
#include "support/graph_builder.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

/// x -> Relu -> a -> Neg -> b -> Exp -> c
Graph three_in_a_row(const std::vector<std::string>& outputs) {
  GraphBuilder b;
  b.op("Exp", {b.op("Neg", {b.op("Relu", {b.input("x", {2})}, {}, "a")}, {}, "b")}, {}, "c");
  return b.build(outputs);
}

TEST(Links, FindsASoleConsumerOnlyIfNothingElseSeesTheValue) {
  Graph graph = three_in_a_row({"b", "d"});
  graph.nodes.push_back({"Mul", {"c", "c"}, {"d"}});
  const Links links(graph);
  EXPECT_EQ(links.sole_consumer("a", "Neg"), &graph.nodes[1]);
  EXPECT_EQ(links.sole_consumer("a", "Exp"), nullptr);
  EXPECT_EQ(links.sole_consumer("b"), nullptr);
  EXPECT_EQ(links.sole_consumer("c"), nullptr);
  EXPECT_EQ(links.consumers("c").size(), 2U);
  EXPECT_EQ(links.producer("b", "Neg"), &graph.nodes[1]);
  EXPECT_EQ(links.producer("x"), nullptr);
}

TEST(Patch, GivesNamesThatNoValueHas) {
  const Graph graph = three_in_a_row({"c"});
  Patch patch(graph);
  EXPECT_EQ(patch.fresh_name("z"), "z");
  std::unordered_set<std::string> names{"x"};
  for (int i = 0; i < 100; ++i) EXPECT_TRUE(names.insert(patch.fresh_name("x")).second);
  EXPECT_TRUE(patch.empty());
}

TEST(Patch, PlacesNewNodesAndDropsWhatIsNoLongerNeeded) {
  const Graph graph = three_in_a_row({"c"});
  Patch patch(graph);
  patch.replace(graph.nodes[2], {"Tanh", {"sum"}, {"c"}});
  patch.add({"Add", {"a", patch.add_constant("one", Tensor::scalar(1.0F))}, {"sum"}});
  patch.add_constant("unused", Tensor::scalar(2.0F));
  EXPECT_TRUE(patch.touches(graph.nodes[2]));
  EXPECT_FALSE(patch.touches(graph.nodes[1]));
  const Graph edited = patch.apply();
  EXPECT_THAT(ops_of(edited), ElementsAre("Relu", "Add", "Tanh"));
  EXPECT_THAT(edited.constants, ElementsAre(testing::Key("one")));
}

TEST(Patch, PutsANodeWithoutOutputsRightAfterWhatItReads) {
  const Graph graph = three_in_a_row({"c"});
  Patch patch(graph);
  patch.add({"Watch", {"a"}, {}});
  EXPECT_THAT(ops_of(patch.apply()), ElementsAre("Relu", "Watch", "Neg", "Exp"));
}

TEST(Patch, PassesARedirectedOutputsNameToItsSource) {
  const Graph graph = three_in_a_row({"c"});
  Patch patch(graph);
  patch.remove(graph.nodes[2]);
  patch.redirect("c", "b");
  patch.remove(graph.nodes[1]);
  patch.redirect("b", "a");
  const Graph edited = patch.apply();
  ASSERT_THAT(ops_of(edited), ElementsAre("Relu"));
  EXPECT_THAT(edited.nodes[0].outputs, ElementsAre("c"));
}

TEST(Patch, CopiesWhereTheSourceMustKeepItsName) {
  const Graph graph = three_in_a_row({"a", "b", "c"});
  Patch patch(graph);
  for (const Node& node : graph.nodes) {
    patch.remove(node);
    patch.redirect(node.outputs[0], node.inputs[0]);
  }
  const Graph edited = patch.apply();
  ASSERT_THAT(ops_of(edited), ElementsAre("Identity", "Identity", "Identity"));
  EXPECT_THAT(edited.nodes[0].inputs, ElementsAre("x"));
  EXPECT_THAT(edited.nodes[2].outputs, ElementsAre("c"));
}

TEST(SortNodes, KeepsAValidOrderAndMendsOthers) {
  Graph graph = three_in_a_row({"c", "d"});
  graph.nodes.insert(graph.nodes.begin() + 1, {"Tanh", {"x"}, {"d"}});
  EXPECT_EQ(ops_of(sort_nodes(graph)), ops_of(graph));
  std::reverse(graph.nodes.begin(), graph.nodes.end());
  EXPECT_THAT(ops_of(sort_nodes(graph)), ElementsAre("Relu", "Neg", "Exp", "Tanh"));
}

TEST(SortNodes, TakesAVeryDeepGraph) {
  constexpr int kDepth = 50000;
  GraphBuilder b;
  std::string value = b.input("x", {1});
  for (int i = 0; i < kDepth; ++i) value = b.op("Neg", {value});
  Graph graph = b.build({value});
  std::reverse(graph.nodes.begin(), graph.nodes.end());
  graph = remove_unused(sort_nodes(std::move(graph)));
  ASSERT_EQ(std::ssize(graph.nodes), kDepth);
  EXPECT_EQ(graph.nodes[0].inputs[0], "x");
}

TEST(SortNodes, RejectsGraphsThatCannotRun) {
  const auto sorting_with = [](const Node& first) {
    return [first] {
      Graph graph = three_in_a_row({"c"});
      graph.nodes[0] = first;
      sort_nodes(graph);
    };
  };
  EXPECT_TRUE(rejects(sorting_with({"Relu", {"c"}, {"a"}}), "depends on its own result"));
  EXPECT_TRUE(rejects(sorting_with({"Relu", {"y"}, {"a"}}), "reads 'y', which nothing defines"));
  EXPECT_TRUE(rejects(sorting_with({"Relu", {"x"}, {"b"}}), "'b' is defined twice"));
  EXPECT_TRUE(rejects([] { sort_nodes(three_in_a_row({"z"})); }, "nothing defines output 'z'"));
}

}  // namespace
}  // namespace bitfold::test
