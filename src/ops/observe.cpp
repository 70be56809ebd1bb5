// bitfold.Observe has no outputs and no step: the executor itself shows its input to the observer.
#include "ops/families.h"

namespace bitfold {

std::span<const Operator> observe_operators() {
  static constexpr Operator kOperators[] = {
      {"bitfold.Observe", [](const Site&) { return std::vector<ValueType>{}; }, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
