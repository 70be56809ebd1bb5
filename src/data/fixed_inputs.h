// Inputs that always have the same value, as `--const NAME=VALUE` gives them.
#pragma once

#include <string>

#include "graph/graph.h"

namespace bitfold {

/// Each input's value: one number for all its elements, or one for each with commas between.
using FixedInputs = NameMap<std::string>;

/// Turns these inputs into constants, and notes that in the metadata. Rejects an input that the
/// model lacks, unless it was fixed to the same value before.
void fix_inputs(const FixedInputs& values, Graph& model);

/// What fix_inputs() noted.
FixedInputs stored_fixed_inputs(const NameMap<std::string>& metadata);

}  // namespace bitfold
