#include "passes/lower.h"

#include "graph/patch.h"
#include "passes/lower/passes.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

Graph add_observers(const Graph& graph, std::span<const std::string> observed) {
  Patch patch(graph);
  for (int64_t index = 0; index < std::ssize(observed); ++index) {
    patch.add({std::string(kObserveOp),
               {observed[index]},
               {},
               {{"index", index}, {std::string(kFollowsChannels), int64_t{0}}}});
  }
  return patch.apply();
}

}  // namespace

Graph lower(Graph graph, std::span<const std::string> observed) {
  graph = observed.empty() ? remove_unused(std::move(graph)) : add_observers(graph, observed);
  graph = lower_recurrences(std::move(graph));
  graph = lower_transformers(std::move(graph));
  graph = lower_products(graph);
  graph = absorb_code_limits(std::move(graph));
  graph = fuse_swish(std::move(graph));
  graph = move_channels_last(graph);
  graph = merge_transposes(std::move(graph));
  graph = make_codes_unsigned(graph);
  graph = split_wide_codes(std::move(graph));
  graph = quantize_early(graph);
  graph = dequantize_late(graph);
  return merge_into_dynamic_quantize(fuse_operators(graph));
}

}  // namespace bitfold
