// Telling which samples two datasets have in common.
#pragma once

#include <vector>

#include "data/dataset.h"

namespace bitfold {

/// A hash of each sample's inputs, and `with_labels` of its label too.
std::vector<size_t> fingerprints(const Dataset& data, ThreadPool& pool, bool with_labels = false);

/// The places in `hashes` of those that are not among `others`.
std::vector<int64_t> unmatched(const std::vector<size_t>& hashes,
                               const std::vector<size_t>& others);

}  // namespace bitfold
