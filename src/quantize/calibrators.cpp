#include "quantize/calibrators.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace bitfold {
namespace {

/// The bins from `first` up to, but not including, `last`.
struct BinWindow {
  int first = 0;
  int last = Histogram::kBins;
};

Range range_of_bins(const Histogram& histogram, BinWindow window) {
  return {static_cast<float>(std::min(histogram.at(window.first), 0.0)),
          static_cast<float>(std::max(histogram.at(window.last), 0.0))};
}

double count_between(const Histogram& histogram, int first, int last) {
  const auto counts = histogram.counts().begin();
  return static_cast<double>(std::accumulate(counts + first, counts + last, int64_t{0}));
}

BinWindow percentile_window(const Histogram& histogram) {
  constexpr double kTailShare = 1e-5;
  const auto tail =
      static_cast<int64_t>(kTailShare * count_between(histogram, 0, Histogram::kBins));
  const std::span<const int64_t> counts = histogram.counts();
  BinWindow window;
  for (int64_t cut = counts.front(); cut <= tail;) cut += counts[++window.first];
  for (int64_t cut = counts.back(); cut <= tail;) cut += counts[--window.last - 1];
  return window;
}

/// A value outside the range moves to its end. One inside is off by a uniform part of a step, but
/// never by more than it is from zero.
double squared_error(const Histogram& histogram, BinWindow window, int codes,
                     double clipping_cost) {
  const Range range = range_of_bins(histogram, window);
  const double step = (double{range.high} - range.low) / (codes - 1);
  double total = 0;
  for (int bin = 0; bin < Histogram::kBins; ++bin) {
    const double value = histogram.at(bin + 0.5);
    const double clipped = std::max({range.low - value, value - range.high, 0.0});
    const double rounded = std::min(step * step / 12, value * value);
    total += static_cast<double>(histogram.counts()[bin]) *
             std::max(clipping_cost * clipped * clipped, rounded);
  }
  return total;
}

/// The divergence of the clipped distribution from the window's own at the grid's resolution, in
/// which each code's count is spread over its occupied bins.
double divergence(const Histogram& histogram, BinWindow window, int codes) {
  const int bins = window.last - window.first;
  const double inside = count_between(histogram, window.first, window.last);
  if (bins < codes || inside == 0) return std::numeric_limits<double>::infinity();
  const double below = count_between(histogram, 0, window.first);
  const double above = count_between(histogram, window.last, Histogram::kBins);
  const double total = below + inside + above;
  const auto counts = histogram.counts().begin();
  double sum = 0;
  for (int code = 0; code < codes; ++code) {
    const int begin = window.first + code * bins / codes;
    const int end = window.first + (code + 1) * bins / codes;
    const auto occupied = end - begin - std::count(counts + begin, counts + end, 0);
    constexpr double kEmpty = 1e-4;  // Clipped values may land on a code that had none.
    const double spread =
        occupied == 0 ? kEmpty
                      : count_between(histogram, begin, end) / static_cast<double>(occupied);
    for (int bin = begin; bin < end; ++bin) {
      const double count = static_cast<double>(counts[bin]) + (bin == window.first ? below : 0) +
                           (bin == window.last - 1 ? above : 0);
      if (count > 0) sum += count * std::log(count / total / (spread / inside));
    }
  }
  return sum / total;
}

/// Moves each end in turn to where the cost is least. The window always holds zero.
template <class Cost>
BinWindow cheapest_window(const Histogram& histogram, const Cost& cost) {
  constexpr int kStride = 8;
  BinWindow best;
  double least = cost(best);
  const auto consider = [&](BinWindow window) {
    const double candidate = cost(window);
    if (candidate < least) best = window;
    least = std::min(least, candidate);
  };
  for (int round = 0; round < 2; ++round) {
    for (int last = Histogram::kBins; histogram.at(last) > 0; last -= kStride) {
      consider({best.first, last});
    }
    for (int first = 0; histogram.at(first) < 0; first += kStride) consider({first, best.last});
  }
  return best;
}

}  // namespace

Range choose_range(const Histogram& histogram, Calibrator calibrator, Grid grid,
                   double clipping_cost) {
  if (count_between(histogram, 0, Histogram::kBins) == 0) return {};
  const int codes = grid.max - grid.min + 1;
  const auto kl = [&](BinWindow window) { return divergence(histogram, window, codes); };
  const auto mse = [&](BinWindow window) {
    return squared_error(histogram, window, codes, clipping_cost);
  };
  switch (calibrator) {
    case Calibrator::kPercentile:
      return range_of_bins(histogram, percentile_window(histogram));
    case Calibrator::kKl:
      return range_of_bins(histogram, cheapest_window(histogram, kl));
    case Calibrator::kMse:
      return range_of_bins(histogram, cheapest_window(histogram, mse));
    case Calibrator::kMinMax:
      break;
  }
  return range_of_bins(histogram, {});
}

}  // namespace bitfold
