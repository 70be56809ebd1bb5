#include "quantize/calibration.h"

#include "ops/inference.h"
#include "quantize/calibrators.h"
#include "quantize/equalize.h"
#include "quantize/layer.h"
#include "quantize/placement.h"

namespace bitfold {
namespace {

/// Runs `graph` on `data`, and calls `add(summary, observation)` for each value in `summaries`.
template <class Summary, class Add>
void summarize_values(const Graph& graph, const Dataset& data, ThreadPool& pool,
                      const Progress& progress, std::string_view stage, NameMap<Summary>& summaries,
                      const Add& add) {
  if (summaries.empty()) return;
  ModelOptions options;
  for (const auto& entry : summaries) options.observed.push_back(entry.first);
  Session session(Model(graph, options), pool);
  const Observer observer = [&](const Observation& seen) {
    const std::string& name = options.observed[seen.index];
    with_context(fmt::format("cannot calibrate value '{}' of the float model", name),
                 [&] { add(summaries.at(name), seen); });
  };
  int64_t done = 0;
  progress(stage, done, data.size());
  for_each_batch(data, pool, [&](const Batch& batch) {
    session.run(batch.inputs, observer);
    done += batch.count;
    progress(stage, done, data.size());
  });
}

NameMap<ChannelStatistics> empty_statistics(const Graph& graph, const Placement& placement) {
  const NameMap<ValueType> types = infer_types(graph);
  NameMap<ChannelStatistics> statistics;
  const auto watch = [&](const std::string& value) {
    const Dims dims = types.at(value).dims.value_or(Dims{});
    const bool has_channels = dims.size() > 1 && dims[1].is_number() && dims[1].value() > 0;
    statistics.emplace(value, has_channels ? dims[1].value() : 1);
  };
  for (const Layer& layer : find_layers(graph)) watch(layer.input());
  for (const auto& entry : placement.quantized) watch(entry.first);
  return statistics;
}

}  // namespace

Calibration calibrate(const Graph& graph, const Recipe& recipe, const Dataset& data,
                      ThreadPool& pool, const Progress& progress) {
  const Placement placement = place_quantizers(graph, recipe);
  Calibration result{.statistics = empty_statistics(graph, placement)};
  summarize_values(
      graph, data, pool, progress, "Observing channels", result.statistics,
      [&](ChannelStatistics& statistics, const Observation& seen) { statistics.add(seen, pool); });

  result.graph = equalize_channels(graph, recipe, result.statistics, pool);

  for (const auto& entry : placement.quantized) {
    result.histograms.emplace(entry.first, result.statistics.at(entry.first).range());
  }
  summarize_values(result.graph, data, pool, progress, "Calibrating ranges", result.histograms,
                   [&](Histogram& histogram, const Observation& seen) {
                     histogram.add(seen.value.values<float>(), pool);
                   });
  return result;
}

NameMap<Range> choose_ranges(const Calibration& calibration, Calibrator calibrator,
                             ThreadPool& pool) {
  NameMap<Range> ranges;
  std::vector<std::pair<const Histogram*, Range*>> tasks;
  for (const auto& [name, histogram] : calibration.histograms) {
    tasks.emplace_back(&histogram, &ranges[name]);
  }
  pool.for_each(std::ssize(tasks), [&](int64_t task, int) {
    *tasks[task].second = choose_range(*tasks[task].first, calibrator, kActivationGrid);
  });
  return ranges;
}

}  // namespace bitfold
