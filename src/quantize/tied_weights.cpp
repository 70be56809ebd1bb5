#include "quantize/tied_weights.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace bitfold {
namespace {

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::ranges::equal(a.values<float>(), b.values<float>());
}

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  if (a.rank() != 2 || b.shape() != Shape{a.shape()[1], a.shape()[0]}) return false;
  const std::span<const float> values = b.values<float>();
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    const std::span<const float> line = row_of<float>(a, row);
    for (size_t i = 0; i < line.size(); ++i) {
      if (line[i] != values[i * a.shape()[0] + row]) return false;
    }
  }
  return true;
}

/// A layer that has the weights of the first of its family.
struct Relative {
  const Layer* layer;
  bool transposed;
};

/// Those with their outputs on axis 0 come first, and embeddings before them, so that the others
/// can adapt to them. Scales are cheaper than the nodes that would tie a few weights.
std::vector<std::vector<Relative>> families_of(std::vector<Layer>& layers) {
  constexpr int64_t kFewestWeights = 256;
  std::ranges::stable_sort(layers, {}, [](const Layer& layer) {
    return layer.is_embedding() ? 0 : layer.is_matmul() ? 2 : 1;
  });
  std::vector<std::vector<Relative>> families;
  for (const Layer& layer : layers) {
    if (layer.weights->size() < kFewestWeights) continue;
    const auto joins = [&](std::vector<Relative>& family) {
      const Tensor& first = *family[0].layer->weights;
      const bool same = &first == layer.weights || same_elements(first, *layer.weights);
      if (!same && !(layer.has_visible_input() && is_transpose_of(first, *layer.weights)))
        return false;
      family.push_back({&layer, !same});
      return true;
    };
    if (std::ranges::none_of(families, joins)) families.push_back({{&layer, false}});
  }
  return families;
}

class WeightTier {
 public:
  explicit WeightTier(const Graph& graph) : rewrite_(graph, no_types_) {}

  void tie(const std::vector<Relative>& family) {
    const Layer& first = *family[0].layer;
    matrix_ = first.node->inputs[first.weights_input()];
    row_sizes_.clear();
    const auto has_outputs_in_rows = [](const Relative& one) {
      return one.layer->is_matmul() == one.transposed;
    };
    const auto is_product = [](const Relative& one) { return one.layer->has_visible_input(); };
    if (std::ranges::any_of(family, has_outputs_in_rows) &&
        !std::ranges::all_of(family, has_outputs_in_rows) &&
        std::ranges::all_of(family, is_product)) {
      level_rows(*first.weights);
    }
    for (const Relative& one : family) {
      if (!one.transposed && row_sizes_.empty()) {
        Node node = *one.layer->node;
        node.inputs[one.layer->weights_input()] = matrix_;
        if (node.inputs != one.layer->node->inputs) rewrite_.patch.replace(*one.layer->node, node);
      } else {
        rewrite_product(*one.layer, has_outputs_in_rows(one));
      }
    }
  }

  Graph finish() const { return rewrite_.patch.empty() ? rewrite_.graph : rewrite_.patch.apply(); }

 private:
  /// Splits the matrix into a size for each row, and rows whose largest weight is 1.
  void level_rows(const Tensor& weights) {
    std::vector<float> sizes;
    for (int64_t row = 0; row < weights.shape()[0]; ++row) {
      sizes.push_back(std::max(range_of(row_of<float>(weights, row)).magnitude(), kMinScale));
    }
    const Tensor level = compute("Div", {weights, Tensor::of({std::ssize(sizes), 1}, sizes)});
    matrix_ = rewrite_.patch.add_constant(matrix_, level);
    row_sizes_ = rewrite_.patch.add_constant("row_sizes", Tensor::vector(sizes));
  }

  std::string list(const Shape& entries) {
    return rewrite_.patch.add_constant("sizes", Tensor::vector(entries));
  }

  void rewrite_product(const Layer& layer, bool outputs_in_rows) {
    const Node& node = *layer.node;
    const auto add = [&](std::string op, std::vector<std::string> inputs,
                         NameMap<Attribute> attributes = {}) {
      return rewrite_.add(std::move(op), node.outputs[0], std::move(inputs), std::move(attributes));
    };
    const auto sized = [&](const std::string& value) {
      return row_sizes_.empty() ? value : add("Mul", {value, row_sizes_});
    };
    const std::string& x = layer.input();
    std::string y = rewrite_.patch.fresh_name(node.outputs[0]);
    if (!outputs_in_rows) {
      rewrite_.patch.replace(node, {"MatMul", {sized(x), matrix_}, {y}, {}, node.label()});
    } else {
      const std::string rows = layer.is_matmul() ? add("Flatten", {x}, {{"axis", -1}}) : x;
      rewrite_.patch.replace(node, {"Gemm", {rows, matrix_}, {y}, {{"transB", 1}}, node.label()});
      y = sized(y);
      if (layer.is_matmul()) {
        const std::string leading = add("Shape", {x}, {{"end", -1}});
        y = add("Reshape", {y, add("Concat", {leading, list({layer.outputs})}, {{"axis", 0}})});
      }
    }
    if (!node.input(2).empty()) y = add("Add", {y, node.inputs[2]});
    rewrite_.patch.redirect(node.outputs[0], y);
  }

  const NameMap<ValueType> no_types_;
  Rewrite rewrite_;
  /// The constants of the present family. It has no sizes unless its rows have been levelled.
  std::string matrix_;
  std::string row_sizes_;
};

}  // namespace

Graph tie_weights(const Graph& graph) {
  std::vector<Layer> layers = find_layers(graph);
  // A recurrence must stay next to its product, in just that form.
  std::erase_if(layers, [&](const Layer& layer) { return feeds_recurrence(graph, layer); });
  WeightTier tier(graph);
  for (const std::vector<Relative>& family : families_of(layers)) tier.tie(family);
  return tier.finish();
}

bool is_read_crosswise(const Graph& graph, const Layer& layer) {
  const std::string& weights = layer.node->inputs[layer.weights_input()];
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (std::ranges::count(node.inputs, weights) == 0) return false;
    const std::optional<Layer> other = layer_of(graph, node);
    return other && other->weights == layer.weights && other->is_matmul() != layer.is_matmul();
  });
}

Recipe keeping_ties(std::span<const Layer> layers, Recipe recipe) {
  std::map<const Tensor*, std::vector<WeightRecipe*>> families;
  for (const Layer& layer : layers) {
    const auto own = recipe.layers.find(layer.output());
    if (own == recipe.layers.end() || own->second.weights.bits > 8) continue;
    families[layer.weights].push_back(&own->second.weights);
  }
  for (const auto& entry : families) {
    const WeightRecipe widest = *std::ranges::max(entry.second, {}, &WeightRecipe::bits);
    for (WeightRecipe* weights : entry.second) *weights = widest;
  }
  return recipe;
}

}  // namespace bitfold
