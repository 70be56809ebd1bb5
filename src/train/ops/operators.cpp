#include "train/ops/operators.h"

#include <mutex>

#include "ops/registry.h"

namespace bitfold {

void register_training_operators() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const auto family :
         {layer_operators, pointwise_gradient_operators, batch_norm_operators, loss_operators}) {
      register_operators(family());
    }
  });
}

}  // namespace bitfold
