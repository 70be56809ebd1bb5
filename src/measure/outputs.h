#pragma once

#include <vector>

#include "base/progress.h"
#include "data/array_file.h"
#include "data/dataset.h"
#include "runtime/model.h"

namespace bitfold {

/// Runs `model` on all of `data`, and gives each output as one array in the form of the data:
/// samples along axis 0, or a whole output per entry for whole feeds. An output whose shape differs
/// between calls comes as an array for each call, named "OUTPUT/0", "OUTPUT/1" and so on.
std::vector<NamedArray> collect_outputs(const Model& model, const Dataset& data, ThreadPool& pool,
                                        const Progress& progress = ignore_progress);

}  // namespace bitfold
