#include "ops/operator.h"

namespace bitfold {

const ValueType& Site::type(size_t index) const {
  if (!has(index)) bad_input("input {} is missing", index);
  return inputs[index].type;
}

const Tensor& Site::constant(size_t index) const {
  if (!has(index)) bad_input("input {} is missing", index);
  if (inputs[index].constant == nullptr) {
    throw ValueNeeded(ErrorKind::kBadInput,
                      fmt::format("input '{}' must be a constant, but is computed at run time",
                                  node.input(index)));
  }
  return *inputs[index].constant;
}

}  // namespace bitfold
