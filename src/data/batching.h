// How samples are grouped into calls of a model, whatever they are read from.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace bitfold {

/// The size of the input's first axis, if the model fixes it.
std::optional<int64_t> fixed_batch(const Port& input);

/// A batch size that keeps kernels busy and activations small, for samples of this many elements.
int64_t comfortable_batch(int64_t sample_elements);

/// Fills the entries of axis 0 from `count` on with copies of the one before them.
void repeat_last_row(Tensor& batch, int64_t count);

/// With `open` for each size that is no number.
Shape settled_shape(const Dims& dims, int64_t open);
/// The last open size makes room for `count` elements, and the other open ones are 1.
Shape shape_for(const Dims& dims, int64_t count);

/// As in "'x', 'mask'", for messages.
std::string quoted_port_names(std::span<const Port> ports);

/// As in "input 'x' is float32 [batch, 3]", for messages.
std::string describe_input(const Port& input);

}  // namespace bitfold
