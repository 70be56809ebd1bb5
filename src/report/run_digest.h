#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/array_file.h"

namespace bitfold {

struct ScoredClass {
  int64_t index;
  float score;
};

/// A short view of one of the arrays that a run gave.
struct OutputDigest {
  std::string name;
  DType dtype;
  Shape shape;
  /// The first few elements.
  std::vector<double> first_values;
  /// If it looks like scores of classes: the best few, for each of the first few samples.
  std::vector<std::vector<ScoredClass>> top_classes;
};

struct RunDigest {
  int64_t samples = 0;
  std::vector<OutputDigest> outputs;
  /// The file that was written; empty if none was.
  std::string written;
};

RunDigest digest_run(std::span<const NamedArray> outputs, int64_t samples);

}  // namespace bitfold
