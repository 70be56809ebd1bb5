#include "quantize/recipe.h"

#include "graph/links.h"
#include "quantize/layer.h"

namespace bitfold {

Recipe uniform_recipe(const Graph& graph, const LayerRecipe& wanted) {
  const Links links(graph);
  Recipe recipe;
  for (const Layer& layer : find_layers(graph)) {
    LayerRecipe& entry = recipe.layers[layer.output()] = wanted;
    if (layer.has_irregular_bias()) entry.scheme = Scheme::kWeightOnly;
    // Shared weights are stored once only if each layer rounds them alike.
    if (links.sole_consumer(layer.node->inputs[1]) == nullptr) {
      entry.weights.rounding = Rounding::kNearest;
    }
  }
  return recipe;
}

std::string_view name_of(Scheme scheme) {
  if (scheme == Scheme::kAuto) return "auto";
  return scheme == Scheme::kStatic ? "static" : "weight-only";
}

}  // namespace bitfold
