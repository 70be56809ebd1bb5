#pragma once

#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "data/dataset.h"
#include "graph/graph.h"
#include "measure/statistics.h"

namespace bitfold {

/// A graph, and some of its float values.
struct WatchedGraph {
  const Graph& graph;
  std::vector<std::string> values;
};

/// The error over `data` of each value of `actual` against the value of `expected` that stands in
/// the same place of its list. It holds one sample's values at a time.
std::vector<ErrorSums> value_errors(const WatchedGraph& expected, const WatchedGraph& actual,
                                    const Dataset& data, ThreadPool& pool);

}  // namespace bitfold
