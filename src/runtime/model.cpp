#include "runtime/model.h"

#include "ops/linear/winograd_choice.h"
#include "ops/operator.h"
#include "passes/lower.h"
#include "passes/simplify.h"
#include "runtime/listing.h"

namespace bitfold {

struct Model::State {
  State(const KernelSet& kernels, Graph lowered)
      : kernels(kernels), graph(std::move(lowered)), listing(graph), caches(graph.nodes.size()) {}

  const KernelSet& kernels;
  Graph graph;
  Listing listing;
  std::vector<NodeCache> caches;
};

Model::Model(Graph graph, const ModelOptions& options) {
  const KernelSet& kernels = options.kernels != nullptr ? *options.kernels : default_kernel_set();
  graph = simplify(attach_winograd_choices(std::move(graph)));
  state_ = std::make_shared<State>(kernels, lower(std::move(graph), options.observed));
}

Model Model::of_lowered(Graph graph) {
  return Model(std::make_shared<State>(default_kernel_set(), std::move(graph)));
}

const KernelSet& Model::kernels() const {
  return state_->kernels;
}

const Graph& Model::graph() const {
  return state_->graph;
}

const Listing& Model::listing() const {
  return state_->listing;
}

NodeCache& Model::cache(size_t node) const {
  return state_->caches[node];
}

}  // namespace bitfold
