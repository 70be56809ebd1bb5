#pragma once

#include <memory>
#include <string>

#include "data/dataset.h"
#include "graph/graph.h"
#include "train/options.h"

namespace bitfold {

/// As in "crop+flip" or "none".
std::string name_of(Augmentation augmentation);
/// Rejects any other name.
Augmentation augmentation_named(std::string_view name);

/// Whether there is one input, a batch of grey or colour images with their channels first or last.
bool holds_images(const Batch& batch);

/// Sample i draws from the seed `first_seed + i`. What holds no images stays as it is.
Batch augmented(Batch batch, Augmentation augmentation, uint64_t first_seed, ThreadPool& pool);

/// For a loss of which `distill` comes from a teacher. The rest comes from labels, which allow only
/// what leaves `judge` as accurate: a mirror spoils digits, and a shift spoils a spectrogram.
Augmentation suitable_augmentation(const Graph& judge, const std::shared_ptr<const Dataset>& data,
                                   double distill, ThreadPool& pool);

}  // namespace bitfold
