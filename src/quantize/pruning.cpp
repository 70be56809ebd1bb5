#include "quantize/pruning.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/patch.h"
#include "quantize/budget.h"
#include "quantize/prune/ranking.h"
#include "quantize/prune/refit.h"
#include "quantize/prune/widths.h"
#include "quantize/samples.h"

namespace bitfold {
namespace {

/// Hands out as many samples as a stage can afford.
class AffordableSamples {
 public:
  AffordableSamples(const Graph& graph, const Dataset& data, const Batch& batch)
      : data_(std::shared_ptr<const Dataset>(), &data) {
    for (const LayerWork& work : layer_work(graph, batch.inputs)) macs_ += work.macs;
    // A fixed batch is filled up with copies.
    const bool batched = !data.whole_feeds() && batch.inputs[0].rank() > 0;
    if (batched) macs_ /= static_cast<double>(batch.inputs[0].shape()[0]);
  }

  std::shared_ptr<const Dataset> within(double macs, double least, double most) const {
    return spread_samples(data_, static_cast<int64_t>(std::clamp(macs / macs_, least, most)));
  }

 private:
  std::shared_ptr<const Dataset> data_;
  double macs_ = 1;
};

KeptChannels best_channels(std::span<const ChannelRanking> rankings,
                           std::span<const int64_t> widths) {
  KeptChannels kept;
  for (size_t set = 0; set < rankings.size(); ++set)
    kept.push_back(rankings[set].best(widths[set]));
  return kept;
}

/// The readers' errors say nothing of what later layers make of them. So each set is narrowed alone
/// to the width in question, and its errors are scaled to what the model's outputs then lose.
std::vector<int64_t> probe_widths(const Graph& graph, const ChannelTies& ties,
                                  std::span<const ChannelReading> readings,
                                  std::span<const ChannelRanking> rankings, const WidthCost& cost,
                                  double kept, const Dataset& data, ThreadPool& pool,
                                  const Progress& progress) {
  constexpr std::string_view kStage = "Choosing channels";
  constexpr int kRounds = 2;
  // Without labels, scores for classes cannot be told from other outputs.
  Budget budget{.max_drop = kDefaultDrop};
  if (!data.has_labels()) budget.min_sqnr_db = kDefaultSqnrDb;
  Reference reference(graph, data, pool);
  std::vector<ErrorCurve> errors;
  for (const ChannelRanking& ranking : rankings) errors.push_back(ranking.errors);
  std::vector<int64_t> widths = choose_widths(errors, cost, kept);
  std::vector<int64_t> probed = ties.widths;
  const int64_t total = kRounds * std::ssize(widths);
  int64_t done = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t set = 0; set < widths.size(); ++set) {
      progress(kStage, done++, total);
      const int64_t channels = ties.widths[set];
      const int64_t width = std::min(widths[set], cost.narrower(set, channels));
      if (std::exchange(probed[set], width) == width || errors[set][width] <= 0) continue;
      std::vector<int64_t> alone = ties.widths;
      alone[set] = width;
      const Graph model = bypass_channels(graph, readings, best_channels(rankings, alone), pool);
      const double load = budget_load(budget, compare(model, reference));
      if (!(load > 0) || !std::isfinite(load)) continue;
      const double scale = load / errors[set][width];
      for (double& error : errors[set]) error *= scale;
    }
    widths = choose_widths(errors, cost, kept);
  }
  progress(kStage, total, total);
  return widths;
}

}  // namespace

Graph prune_channels(const Graph& graph, PruningCost cost, double kept, const Dataset& data,
                     ThreadPool& pool, const Progress& progress) {
  constexpr double kMacsToRead = 2e11;
  constexpr double kMacsToProbe = 4e11;
  constexpr double kMacsToRefit = 3e11;
  if (!(kept > 0)) bad_input("pruning must keep a share above 0, not {}", kept);
  if (data.size() == 0) bad_input("pruning needs samples, and the data has none");
  const ChannelTies ties = find_channel_ties(graph);
  const auto can_narrow = [&](int64_t width) { return narrower_width(width, width, cost) < width; };
  if (kept >= 1 || (std::ranges::none_of(ties.widths, can_narrow) &&
                    std::ranges::count(ties.are_heads, true) == 0))
    return graph;

  const Batch first = first_sample(data, pool);
  const AffordableSamples samples(graph, data, first);
  const std::vector<ChannelReading> readings =
      take_readings(graph, ties, *samples.within(kMacsToRead, 128, 4096), pool);
  const std::vector<ChannelRanking> rankings = rank_channels(ties, readings, pool);
  const auto sets = static_cast<double>(rankings.size());
  const std::vector<int64_t> widths =
      probe_widths(graph, ties, readings, rankings, WidthCost(graph, ties, cost, first.inputs),
                   kept, *samples.within(kMacsToProbe / sets, 8, 256), pool, progress);
  const KeptChannels channels = best_channels(rankings, widths);
  Graph narrowed = narrow_graph(bypass_channels(graph, readings, channels, pool), ties, channels);
  return remove_unused(refit_layers(graph, std::move(narrowed), ties, channels,
                                    *samples.within(kMacsToRefit, 128, 4096), pool, progress));
}

double pruning_cost(const Graph& graph, PruningCost cost, std::span<const Tensor> inputs) {
  const ChannelTies none;
  return WidthCost(graph, none, cost, inputs)({});
}

}  // namespace bitfold
