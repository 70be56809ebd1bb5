#include "quantize/calibration.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/cluster.h"
#include "quantize/calibrators.h"
#include "quantize/equalize.h"
#include "quantize/layer.h"
#include "quantize/placement.h"

namespace bitfold {
namespace {

/// The samples, and who hears how far a pass over them is.
struct CalibrationRun {
  const Dataset& data;
  ThreadPool& pool;
  const Progress& progress;

  int64_t batches() const { return ceil_div(data.size(), data.batch_size()); }

  /// Runs `graph` on this process's share of the batches, which may be none, and calls
  /// `visit(name, observation, batch)` for each of `values`.
  template <class Visit>
  void watch(const Graph& graph, const NameSet& values, std::string_view stage,
             const Visit& visit) const {
    if (values.empty()) return;
    const ModelOptions options{.observed = {values.begin(), values.end()}};
    Session session(Model(graph, options), pool);
    progress(stage, 0, data.size());
    for (int64_t batch = cluster().rank(); batch < batches(); batch += cluster().size()) {
      const int64_t first = batch * data.batch_size();
      std::vector<int64_t> samples(std::min(data.batch_size(), data.size() - first));
      std::iota(samples.begin(), samples.end(), first);
      const Observer observer = [&](const Observation& seen) {
        visit(options.observed[seen.index], seen, batch);
      };
      session.run(data.read(samples, pool).inputs, observer);
      progress(stage, std::min(first + cluster().size() * data.batch_size(), data.size()),
               data.size());
    }
  }
};

NameMap<ChannelStatistics> observe_channels(const Graph& graph,
                                            NameMap<ChannelStatistics> statistics,
                                            const CalibrationRun& run) {
  NameSet values;
  for (const auto& entry : statistics) values.insert(entry.first);
  run.watch(graph, values, "Observing channels",
            [&](const std::string& name, const Observation& seen, int64_t) {
              with_context(fmt::format("cannot calibrate value '{}' of the float model", name),
                           [&] { statistics.at(name).add(seen, run.pool); });
            });
  for (auto& entry : statistics) entry.second.merge_across_cluster();
  return statistics;
}

/// Fills the histograms, and makes the moments.
void observe_distributions(Calibration& calibration, const CalibrationRun& run) {
  // Over all batches: many times the width of a block of moments.
  constexpr int64_t kPatches = 4096;
  const int64_t patches_per_batch = ceil_div(kPatches, run.batches());
  NameSet values;
  for (const auto& entry : calibration.histograms) values.insert(entry.first);
  NameMap<std::vector<Layer>> readers;
  NameMap<NarrowMoments> moments;
  for (const Layer& layer : find_layers(calibration.graph)) {
    if (!layer.has_visible_input()) continue;
    values.insert(layer.input());
    readers[layer.input()].push_back(layer);
    moments.emplace(layer.output(), layer);
  }
  run.watch(
      calibration.graph, values, "Calibrating",
      [&](const std::string& name, const Observation& seen, int64_t batch) {
        if (calibration.histograms.contains(name)) {
          calibration.histograms.at(name).add(seen.value.values<float>(), run.pool);
        }
        for (const Layer& layer : readers[name]) {
          std::mt19937_64 random(batch * patches_per_batch);
          moments.at(layer.output()).add(Patches(layer, seen, patches_per_batch, random), run.pool);
        }
      });
  for (auto& entry : calibration.histograms) entry.second.merge_across_cluster();
  for (auto& [output, collected] : moments) {
    InputMoments finished = collected.finish();
    if (finished.patches > 0) calibration.moments[output] = std::move(finished);
  }
}

}  // namespace

Calibration calibrate(const Graph& graph, const Recipe& recipe, const Dataset& data,
                      ThreadPool& pool, const Progress& progress) {
  const CalibrationRun run{data, pool, progress};
  Recipe on_bytes = recipe;
  for (auto& entry : on_bytes.layers) entry.second.activations.bits = kActivationBits;
  NameSet quantized;
  for (const auto& entry : place_quantizers(graph, on_bytes).quantized)
    quantized.insert(entry.first);

  NameMap<ChannelStatistics> statistics =
      observe_channels(graph, channels_to_observe(graph, recipe, quantized), run);
  Calibration result{equalize_channels(graph, recipe, statistics, pool)};
  for (const auto& [name, channels] : statistics) result.histograms.emplace(name, channels.range());
  observe_distributions(result, run);
  result.data = &data;
  return result;
}

QuantParams choose_activation_params(const Histogram& histogram, Calibrator calibrator, int bits) {
  // Rounding errors cancel in the next sum. Clipping errors have one sign and lie side by side.
  constexpr double kClippingCost = 8;
  // 16 bits are finer than the histogram, and have room to spare for values that it has not seen.
  constexpr float kHeadroom = 2;
  const Grid grid = unsigned_grid(bits);
  if (bits <= kActivationBits) {
    return choose_affine(choose_range(histogram, calibrator, grid, kClippingCost), grid);
  }
  const Range range = choose_range(histogram, Calibrator::kMinMax, grid);
  return choose_affine({kHeadroom * range.low, kHeadroom * range.high}, grid);
}

}  // namespace bitfold
