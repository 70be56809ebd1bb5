// Matching the arrays of a file to a model's inputs, by name, type and shape.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "data/npy.h"
#include "graph/graph.h"

namespace bitfold {

/// One file's samples.
struct FittedArrays {
  /// One for each input, in the model's order.
  std::vector<StoredArray> arrays;
  /// Empty if the file has none.
  std::vector<int64_t> labels;
  int64_t count = 0;
  /// Whether any array holds whole feeds.
  bool whole_feeds = false;
};

/// Opens an .npz or .npy file, and rejects one whose arrays do not suit the inputs.
FittedArrays fit_arrays(const std::filesystem::path& path, std::span<const Port> inputs);

/// An input's first value in an .npz file; absent if no array has the input's name.
std::optional<Tensor> first_value(const std::filesystem::path& path, const Port& input);

/// Whether each entry of axis 0 is a whole value of the input, rather than one row of it.
bool holds_feeds(const StoredArray& array, const Port& input);

/// Converts one sample to the type of `target`, in its place. Rejects NaN, infinities, and values
/// that the type cannot hold. The two tensors may be the same.
void convert_sample(const Tensor& sample, Tensor& target);

}  // namespace bitfold
