// A recipe says how each layer is stored and computed. Options produce one, and apply_recipe() is
// the only code that acts on it.
#pragma once

#include <string_view>

#include "graph/graph.h"
#include "numerics/linear.h"
#include "quantize/options.h"

namespace bitfold {

inline constexpr int kActivationBits = 8;
inline constexpr Grid kActivationGrid = unsigned_grid(kActivationBits);

struct WeightRecipe {
  int bits = 8;
  Granularity granularity = Granularity::kChannel;
  Rounding rounding = Rounding::kGptq;
};

struct LayerRecipe {
  /// Never kAuto.
  Scheme scheme = Scheme::kStatic;
  WeightRecipe weights;
};

struct Recipe {
  /// By Layer::output(). A layer that is absent stays as it is.
  NameMap<LayerRecipe> layers;
  /// What the grid of an activation covers, for each that the static layers make quantized.
  NameMap<Range> ranges;
};

/// Gives `wanted` to each layer of a simplified graph, as far as the layer allows. It has no
/// ranges.
Recipe uniform_recipe(const Graph& graph, const LayerRecipe& wanted);

/// As the command line spells it.
std::string_view name_of(Scheme scheme);

}  // namespace bitfold
