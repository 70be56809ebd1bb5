#pragma once

#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "runtime/session.h"

namespace bitfold {

/// A float model and the samples on which others are compared with it. It keeps its outputs, up to
/// a fixed size, so that only the first comparison has to run it.
class Reference {
 public:
  /// `data` and `pool` must outlive it.
  Reference(const Graph& graph, const Dataset& data, ThreadPool& pool);

  /// Simplified, and before_selection().
  const Graph& graph() const { return graph_; }
  bool stops_at_selection() const { return stops_at_selection_; }
  const Dataset& data() const { return data_; }
  ThreadPool& pool() const { return pool_; }

  /// The outputs for the batch of this index, valid until the next call. Batches come in order.
  std::span<const Tensor> outputs(size_t batch, std::span<const Tensor> inputs);

 private:
  Graph graph_;
  bool stops_at_selection_;
  const Dataset& data_;
  ThreadPool& pool_;
  /// Absent once every batch is kept.
  std::optional<Session> session_;
  std::vector<std::vector<Tensor>> kept_;
  int64_t kept_bytes_ = 0;
};

}  // namespace bitfold
