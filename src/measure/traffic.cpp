#include "measure/traffic.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <map>

#include "ops/inference.h"

namespace bitfold {
namespace {

Traffic traffic_of_node(const Node& node, const Graph& graph, const NameMap<ValueType>& types) {
  const auto bytes_of = [&](const std::string& value) -> int64_t {
    const auto found = types.find(value);
    if (found == types.end() || !found->second.is_concrete()) return 0;
    return byte_count(found->second.dtype, found->second.shape());
  };
  int64_t written = 0;
  for (const std::string& output : node.outputs) written += bytes_of(output);
  const bool picks =
      node.op.starts_with("Gather") || node.op == "Slice" || node.op == "bitfold.Embedding";
  Traffic traffic{.values = written};
  for (const std::string& input : node.inputs) {
    (graph.constant(input) != nullptr ? traffic.weights : traffic.values) +=
        picks ? std::min(bytes_of(input), written) : bytes_of(input);
  }
  return traffic;
}

/// The best rate at which the threads read a buffer over and over, in bytes a second.
double measure_bandwidth(int64_t bytes, ThreadPool& pool) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kBytesPerTrial = int64_t{8} << 20;
  const Tensor buffer = Tensor::zeros(DType::kUint8, {bytes});
  const int64_t part = bytes / pool.threads();
  const int64_t rounds = std::max<int64_t>(kBytesPerTrial / part, 1);
  const auto deadline = Clock::now() + std::chrono::milliseconds(3);
  double best = 0;
  for (int trial = 0; trial < 3 || Clock::now() < deadline; ++trial) {
    std::atomic<int64_t> read = 0;
    const auto start = Clock::now();
    pool.for_each(pool.threads(), [&](int64_t index, int) {
      int64_t own = 0;
      for (int64_t round = 0; round < rounds; ++round) {
        // A search in vain reads with the CPU's widest loads.
        const auto absent = static_cast<int>(1 + round % 2);
        if (std::memchr(buffer.data() + index * part, absent, part) == nullptr) own += part;
      }
      read += own;
    });
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    best = std::max(best, static_cast<double>(read) / elapsed.count());
  }
  return best;
}

}  // namespace

std::vector<Traffic> traffic_of(const Model& model, std::span<const Tensor> inputs,
                                std::span<const StepInfo> steps) {
  const Graph& graph = model.graph();
  const NameMap<ValueType> types = infer_types(graph, inputs);
  // Nodes may share a label, and then their steps come in the same order.
  std::multimap<std::string, const Node*> unclaimed;
  for (const Node& node : graph.nodes) unclaimed.emplace(node.label(), &node);
  std::vector<Traffic> traffic(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto [first, last] = unclaimed.equal_range(steps[i].name);
    const auto found = std::find_if(
        first, last, [&](const auto& entry) { return entry.second->op.ends_with(steps[i].op); });
    if (found == last) continue;
    traffic[i] = traffic_of_node(*found->second, graph, types);
    unclaimed.erase(found);
  }
  return traffic;
}

std::vector<double> least_seconds_to_move(std::span<const Traffic> steps, ThreadPool& pool) {
  constexpr uint64_t kSmallestBuffer = uint64_t{16} << 10;
  constexpr uint64_t kLargestBuffer = uint64_t{128} << 20;
  std::map<uint64_t, double> bandwidths;
  const auto seconds = [&](int64_t bytes, uint64_t working_set) {
    const uint64_t size = std::bit_floor(std::clamp(working_set, kSmallestBuffer, kLargestBuffer));
    double& bandwidth = bandwidths[size];
    if (bandwidth == 0) bandwidth = measure_bandwidth(static_cast<int64_t>(size), pool);
    return static_cast<double>(bytes) / bandwidth;
  };
  int64_t all_weights = 0;
  for (const Traffic& step : steps) all_weights += step.weights;
  std::vector<double> least;
  for (const Traffic& step : steps) {
    least.push_back(seconds(step.weights, all_weights) + seconds(step.values, step.values));
  }
  return least;
}

}  // namespace bitfold
