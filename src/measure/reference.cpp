#include "measure/reference.h"

#include <algorithm>

#include "measure/selections.h"
#include "passes/simplify.h"

namespace bitfold {

Reference::Reference(const Graph& graph, const Dataset& data, ThreadPool& pool)
    : graph_(before_selection(simplify(graph))), data_(data), pool_(pool) {
  stops_at_selection_ =
      !std::ranges::equal(graph.outputs, graph_.outputs, {}, &Port::name, &Port::name);
}

std::span<const Tensor> Reference::outputs(size_t batch, std::span<const Tensor> inputs) {
  constexpr int64_t kMostBytes = int64_t{32} << 20;
  if (batch < kept_.size()) return kept_[batch];
  if (!session_) session_.emplace(Model(graph_), pool_);
  const std::span<const Tensor> outputs =
      with_context("the float model", [&] { return session_->run(inputs); });
  for (const Tensor& output : outputs) kept_bytes_ += output.bytes();
  if (kept_bytes_ > kMostBytes) return outputs;

  std::vector<Tensor>& copies = kept_.emplace_back();
  for (const Tensor& output : outputs) copies.push_back(output.copy());
  if (std::ssize(kept_) * data_.batch_size() >= data_.size()) session_.reset();
  return copies;
}

}  // namespace bitfold
