// How many channels each set keeps. A layer's cost is the product of the widths on its two sides,
// so what a step saves depends on the steps before it, and is worked out anew for each.
#pragma once

#include <vector>

#include "quantize/cost_model.h"
#include "quantize/prune/ties.h"
#include "quantize/pruning.h"

namespace bitfold {

/// What a graph would cost with fewer channels.
class WidthCost {
 public:
  /// `ties` must outlive it. Without sets, it gives the cost of the graph as it is.
  WidthCost(const Graph& graph, const ChannelTies& ties, PruningCost kind,
            std::span<const Tensor> inputs);

  /// The next width of a set below `width`. Heads go one by one.
  int64_t narrower(size_t set, int64_t width) const;
  /// Takes the width of each set.
  double operator()(std::span<const int64_t> widths) const;

 private:
  struct Term {
    LayerWork work;
    double weights = 0;
    /// Each is null if that side cannot lower the cost.
    const ChannelLayout* input = nullptr;
    const ChannelLayout* output = nullptr;
  };

  const ChannelTies& ties_;
  PruningCost kind_;
  std::vector<Term> terms_;
};

/// The next width below `width` that suits the kernels, for a set that has `channels` in all. It is
/// `width` itself at the floor.
int64_t narrower_width(int64_t width, int64_t channels, PruningCost kind);

/// For one set, the error at each width from 0 to all its channels.
using ErrorCurve = std::vector<double>;

/// Widths with a small sum of errors that cost at most `kept` of the full ones, or else the floors.
std::vector<int64_t> choose_widths(std::span<const ErrorCurve> errors, const WidthCost& cost,
                                   double kept);

}  // namespace bitfold
