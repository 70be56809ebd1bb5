#include "graph/allowance.h"

#include "base/limits.h"

namespace bitfold {

int64_t constant_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const auto& entry : graph.constants) bytes += entry.second.bytes();
  return bytes;
}

Allowance::Allowance(int64_t stored_bytes) : stored_(stored_bytes) {}

void Allowance::spend(const Node& node, std::span<const ValueType> results) {
  const int64_t most = kMostDerivedBytes + kDerivedPerStoredByte * stored_;
  int64_t total = spent_;
  for (const ValueType& result : results) {
    if (result.is_concrete()) total += byte_count(result.dtype, result.shape());
  }
  if (total > most) {
    bad_input("{}: the model's constants and shapes expand to more than the limit of {} bytes",
              node.description(), most);
  }
  spent_ = total;
}

void Allowance::check_sharing(const Graph& graph) const {
  const int64_t most = kMostDerivedBytes + kMostSharing * stored_;
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    const bool packs = node.op.starts_with("Conv") || node.op == "Gemm" || node.op == "MatMul";
    const Tensor* weights = packs ? graph.constant(node.input(1)) : nullptr;
    if (weights != nullptr && (bytes += weights->bytes()) > most) {
      bad_input("the layers' shared weights expand to more than the limit of {} bytes", most);
    }
  }
}

}  // namespace bitfold
