#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/kernel_set.h"

namespace bitfold {

class NodeCache;
struct Listing;

struct ModelOptions {
  /// Null means default_kernel_set().
  const KernelSet* kernels = nullptr;
  /// Float values that a Session shows to its observer, named as in the simplified graph. Nothing
  /// is fused across them, except that watching the output of a DequantizeLinear changes nothing.
  std::vector<std::string> observed;
};

/// A graph made ready to run. It is immutable: copies are cheap, and threads may share one.
class Model {
 public:
  /// Simplifies the graph and lowers it to the runtime's operators.
  explicit Model(Graph graph, const ModelOptions& options = {});
  /// Takes a graph of operators that can all run, as it is.
  static Model of_lowered(Graph graph);

  const std::vector<Port>& inputs() const { return graph().inputs; }
  const std::vector<Port>& outputs() const { return graph().outputs; }
  const NameMap<std::string>& metadata() const { return graph().metadata; }
  const KernelSet& kernels() const;

  /// The lowered graph.
  const Graph& graph() const;
  const Listing& listing() const;
  /// What the lowered graph's node of this index has derived from its constants.
  NodeCache& cache(size_t node) const;

 private:
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace bitfold
