#include "quantize/recipe.h"

#include "quantize/layer.h"

namespace bitfold {

Recipe uniform_recipe(const Graph& graph, const LayerRecipe& wanted) {
  Recipe recipe;
  for (const Layer& layer : find_layers(graph)) {
    LayerRecipe& entry = recipe.layers[layer.output()] = wanted;
    if (layer.has_irregular_bias()) entry.scheme = Scheme::kWeightOnly;
  }
  return recipe;
}

std::string_view name_of(Scheme scheme) {
  if (scheme == Scheme::kAuto) return "auto";
  return scheme == Scheme::kStatic ? "static" : "weight-only";
}

}  // namespace bitfold
