#pragma once

#include <span>
#include <vector>

#include "runtime/listing.h"
#include "runtime/model.h"

namespace bitfold {

/// The loops that one call of a model is in. Each function carries out the instruction at `place`,
/// and returns the place of the next one.
class Loops {
 public:
  /// Both must outlive it.
  Loops(const Model& model, std::span<Slot> slots) : model_(model), slots_(slots) {}

  size_t start(size_t place);
  size_t end(size_t place);

 private:
  struct Loop {
    size_t start;
    int64_t most_iterations;
    int64_t iteration = 0;
    std::vector<Tensor> carried;
    /// For each stacked output, its slices so far.
    std::vector<std::vector<Tensor>> slices;
  };

  size_t go_on(bool condition);
  Tensor stack(std::span<const Tensor> slices, const std::string& name) const;

  const Model& model_;
  std::span<Slot> slots_;
  std::vector<Loop> open_;
  int64_t iterations_ = 0;
};

}  // namespace bitfold
