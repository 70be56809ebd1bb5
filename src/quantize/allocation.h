// Small errors of different layers are independent, so their variances add. Choosing one way for
// each layer, at the least cost for an allowed sum of errors, is then a multiple-choice knapsack.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "quantize/recipe.h"

namespace bitfold {

/// One way to treat a layer.
struct Rung {
  /// Absent for float.
  std::optional<LayerRecipe> recipe;
  /// In the unit of the goal.
  double cost = 0;
  /// The error that it is expected to add, as budget_load() counts it.
  double load = 0;
  /// Why a layer would be raised to it; empty for a way that needs no excuse.
  std::string reason;
};

/// The ways to treat one layer, the cheapest first.
using Ladder = std::vector<Rung>;

/// A rung of each ladder.
using Allocation = std::vector<Rung>;

double total_cost(const Allocation& allocation);
double total_load(const Allocation& allocation);

/// Climbs wherever that removes the most load for its cost, until the load is at most `allowed` or
/// can fall no more. Then it steps down wherever the load leaves room.
Allocation allocate_rungs(std::span<const Ladder> ladders, double allowed);

}  // namespace bitfold
