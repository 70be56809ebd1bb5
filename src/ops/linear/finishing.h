#pragma once

#include "kernels/epilogue.h"
#include "numerics/encoded_weights.h"
#include "ops/operator.h"

namespace bitfold {

/// A layer's epilogue, with the constants that it points to.
class Finishing {
 public:
  /// The kernel reads each of `groups` stretches of outputs padded to `group_columns`.
  Finishing(const Binding& binding, const EncodedWeights& weights, int64_t groups,
            int64_t group_columns);

  /// Lacks only what changes from call to call.
  const Epilogue& epilogue() const { return epilogue_; }

 private:
  void add_integer_terms(const Binding& binding, const EncodedWeights& weights, float unit);
  /// Pads one value per output by starting over, and keeps it alive.
  template <class T>
  const T* keep(const std::vector<T>& values);

  int64_t groups_;
  int64_t group_columns_;
  std::vector<Tensor> columns_;
  Epilogue epilogue_;
};

}  // namespace bitfold
