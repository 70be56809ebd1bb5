#pragma once

#include <cstddef>

namespace bitfold {

/// The inputs of bitfold.DynamicQuantize. The last three are those of the steps that it has taken
/// in, each with a value for every element of a slice.
enum DynamicInput : size_t {
  kDynamicValues,
  kDynamicAxes,
  kDynamicHighest,
  /// If present, slices are normalized first, by the attributes `centered` and `epsilon`. A third
  /// output, if there is one, gets those floats.
  kDynamicNormGain,
  kDynamicNormOffset,
  /// If present, slices are then multiplied by these.
  kDynamicFactors,
  kDynamicInputs,
};

}  // namespace bitfold
