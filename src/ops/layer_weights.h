// How bitfold.Conv, bitfold.Linear and bitfold.Embedding carry their weights.
#pragma once

#include "graph/patch.h"
#include "numerics/encoded_weights.h"
#include "ops/operator.h"

namespace bitfold {

enum LayerInput : size_t {
  /// Floats; uint8 codes, for a layer that computes in integers; or an embedding's indices.
  kLayerInput,
  /// Float values, or the labels of attach_weights().
  kLayerWeights,
  /// int32 in units of the accumulator where the input has a fixed scale, and else float32.
  kLayerBias,
  kLayerResidual,
  /// For an input from bitfold.DynamicQuantize, the second output of that.
  kLayerRanges,
  /// A factor for each output, between an activation that is no clip and quantization.
  kLayerGains,
  /// Those of a PRelu: one, or one for each output.
  kLayerSlopes,
  kLayerTable,
  kLayerScales,
  kLayerMultipliers,
  kLayerZeros,
  kLayerInputs,
};

void attach_weights(const EncodedWeights& weights, Node& layer, Patch& patch);

Dims layer_weight_dims(const Site& site);

/// `axis` is that of the output channels, for float values.
EncodedWeights layer_weights(const Site& site, int64_t axis);

/// How weights can meet the int8 kernels.
enum class IntegerFit {
  kNone,
  /// Each `(table[label] - zero) * multiplier` is an int8.
  kDirect,
  /// Each `table[label]` is, and the zero points are taken off the sums afterwards.
  kZerosApart,
};

IntegerFit integer_fit(const EncodedWeights& weights);

}  // namespace bitfold
