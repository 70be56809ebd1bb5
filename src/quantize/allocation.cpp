#include "quantize/allocation.h"

#include <numeric>

namespace bitfold {
namespace {

double sum_over(const Allocation& allocation, double Rung::*field) {
  return std::accumulate(allocation.begin(), allocation.end(), 0.0,
                         [&](double sum, const Rung& rung) { return sum + rung.*field; });
}

/// Makes the one change with the highest `merit(from, to)`. False if none has any.
template <class Merit>
bool make_best_move(std::span<const Ladder> ladders, Allocation& allocation, const Merit& merit) {
  double highest = 0;
  const Rung* best = nullptr;
  size_t moved = 0;
  for (size_t layer = 0; layer < ladders.size(); ++layer) {
    for (const Rung& rung : ladders[layer]) {
      const double value = merit(allocation[layer], rung);
      if (!(value > highest)) continue;
      highest = value;
      best = &rung;
      moved = layer;
    }
  }
  if (best != nullptr) allocation[moved] = *best;
  return best != nullptr;
}

}  // namespace

double total_cost(const Allocation& allocation) {
  return sum_over(allocation, &Rung::cost);
}

double total_load(const Allocation& allocation) {
  return sum_over(allocation, &Rung::load);
}

Allocation allocate_rungs(std::span<const Ladder> ladders, double allowed) {
  Allocation allocation;
  for (const Ladder& ladder : ladders) allocation.push_back(ladder.front());

  const auto relief_per_cost = [](const Rung& from, const Rung& to) {
    return to.cost >= from.cost && to.load < from.load
               ? (from.load - to.load) / (to.cost - from.cost + 1e-9)
               : 0;
  };
  while (total_load(allocation) > allowed) {
    if (!make_best_move(ladders, allocation, relief_per_cost)) return allocation;
  }

  for (bool moved = true; moved;) {
    const double room = allowed - total_load(allocation);
    moved = make_best_move(ladders, allocation, [&](const Rung& from, const Rung& to) {
      return to.load - from.load <= room ? from.cost - to.cost : 0;
    });
  }
  return allocation;
}

}  // namespace bitfold
