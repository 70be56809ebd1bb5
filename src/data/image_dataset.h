#pragma once

#include <memory>

#include "data/dataset.h"
#include "data/image_source.h"
#include "data/preprocessing.h"
#include "graph/graph.h"

namespace bitfold {

/// Prepares images for an input of 1 or 3 channels, first or last. An input of three axes takes
/// grey images, and one of two takes them flattened.
std::shared_ptr<const Dataset> prepare_images(ImageSource source, const Port& input,
                                              const Preprocessing& preprocessing);

}  // namespace bitfold
