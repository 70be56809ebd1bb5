// One head of `softmax(scale q k' + bias) v`, a few queries at a time, so that the scores never
// leave the L1 cache.
//
// In int8, each row of q, k and v has a symmetric scale of its own. The scales of v are multiplied
// into the probabilities, which are then rounded to uint8 by each row's largest. A masked key thus
// enters no range, and padding changes no bit of the result.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bitfold {

/// A matrix whose rows are dense.
template <class T>
struct StridedRows {
  T* data;
  int64_t stride;
};

struct AttentionSizes {
  int64_t keys;
  /// The length of a query or key, and that of a value.
  int64_t depth;
  int64_t width;
};

struct AttentionCall {
  AttentionSizes sizes;
  int64_t queries;
  float scale;
  StridedRows<const float> q;
  StridedRows<const float> k;
  StridedRows<const float> v;
  /// May be null. A query whose keys all have a bias of -infinity gives zeros.
  StridedRows<const float> bias;
  StridedRows<float> output;
  /// 64-byte aligned.
  std::byte* scratch;
};

/// Both forms give the same bits in every kernel set.
struct AttentionKernel {
  void (*run)(const AttentionCall& call);
  int64_t (*scratch_bytes)(const AttentionSizes& sizes);
};

}  // namespace bitfold
