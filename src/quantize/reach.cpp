#include "quantize/reach.h"

#include <numeric>

#include "graph/scopes.h"
#include "runtime/session.h"

namespace bitfold {

NameSet find_unreached_layers(const Graph& graph, const Dataset& data, ThreadPool& pool) {
  if (!has_control_flow(graph)) return {};
  ModelOptions options;
  for (const Layer& layer : find_layers(graph)) options.observed.push_back(layer.output());
  Session session(Model(graph, options), pool);
  std::vector<int64_t> samples_seen(options.observed.size());
  for (int64_t first = 0; first < data.size(); first += data.batch_size()) {
    std::vector<int64_t> samples(std::min(data.batch_size(), data.size() - first));
    std::iota(samples.begin(), samples.end(), first);
    std::vector<bool> seen(samples_seen.size());
    session.run(data.read(samples, pool).inputs,
                [&](const Observation& one) { seen[one.index] = true; });
    for (size_t i = 0; i < seen.size(); ++i) samples_seen[i] += seen[i] ? std::ssize(samples) : 0;
  }
  NameSet unreached;
  for (size_t i = 0; i < samples_seen.size(); ++i) {
    if (10 * samples_seen[i] < data.size()) unreached.insert(options.observed[i]);
  }
  return unreached;
}

Recipe sparing(const NameSet& unreached, Recipe recipe) {
  for (auto& [output, layer] : recipe.layers) {
    if (!unreached.contains(output) || layer.activations.mode == ActivationMode::kDynamic) continue;
    layer.activations = kFloatActivations;
  }
  return recipe;
}

Recipe leaving_out(const NameSet& unreached, Recipe recipe) {
  std::erase_if(recipe.layers, [&](const auto& entry) { return unreached.contains(entry.first); });
  return recipe;
}

}  // namespace bitfold
