// What layers cost in time, from their shapes alone. A stopwatch would make the result of a search
// depend on the machine and its load. The unit is one multiply-accumulate of an int8 matrix
// product.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "quantize/recipe.h"

namespace bitfold {

/// What a layer does in one call.
struct LayerWork {
  double inputs = 0;
  double outputs = 0;
  double macs = 0;
  bool depthwise = false;

  LayerWork times(int64_t batch) const {
    const auto n = static_cast<double>(batch);
    return {inputs * n, outputs * n, macs * n, depthwise};
  }
};

/// For each of find_layers(), on such inputs.
std::vector<LayerWork> layer_work(const Graph& graph, std::span<const Tensor> inputs);

/// No recipe stands for float.
double layer_time(const LayerWork& work, const std::optional<LayerRecipe>& recipe);

/// What a layer spends, beyond its multiplications, waiting for weights of so many bits.
double waiting_time(const Layer& layer, const LayerWork& work, int bits);

/// With paired products, and the waiting for weights.
double paired_time(const Layer& layer, const LayerWork& work, const LayerRecipe& recipe);

/// Of a static 3 x 3 convolution with an output of this shape: direct if `side` is 0, and else by
/// Winograd's algorithm with tiles of that side.
double convolution_time(const Layer& layer, const Shape& output, int side);

/// The time that it adds to pass between bytes and floats around a layer that leaves static int8.
double crossing_time(const LayerWork& work);

/// A recurrence in integers rounds its state at each step, and the next step has to wait for that.
/// A small one would lose more time that way than its products gain.
bool recurrence_gains_by_integers(const Layer& recurrence);

}  // namespace bitfold
