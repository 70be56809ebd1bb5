// Streaming models, which take a frame and a state, and give the state for the next frame.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "data/open_dataset.h"
#include "runtime/model.h"

namespace bitfold {

/// The data's samples as consecutive frames, each a whole feed with the states that `model` has
/// reached by then. A state starts from its first entry in the data, or else from zeros. The feeds
/// are in the order of `inputs`, which has the names of the model's own.
std::shared_ptr<const Dataset> open_stream(const std::filesystem::path& path, Model model,
                                           std::span<const Port> inputs,
                                           std::span<const StateLink> links,
                                           const DataOptions& options);

/// Keeps a model on its own states while it runs through a dataset in order. After a gap between
/// frames, it starts again from the data's states.
class Feedback {
 public:
  Feedback(const Dataset& data, const Model& model);

  /// The inputs for the next batch.
  std::vector<Tensor> inputs(const Batch& batch) const;
  /// Takes the outputs of that batch.
  void advance(std::span<const Tensor> outputs);

 private:
  const Dataset& data_;
  std::vector<size_t> outputs_;
  std::vector<size_t> inputs_;
  std::vector<Tensor> states_;
  int64_t frame_ = 0;
};

}  // namespace bitfold
