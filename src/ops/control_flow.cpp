// The types that branches and loops give. The runtime carries them out itself.
#include "ops/control_flow.h"
#include "graph/inner_form.h"
#include "ops/families.h"

namespace bitfold {
namespace {

ValueType type_or_unknown(const Site& site, size_t index) {
  return index < site.inputs.size() ? site.inputs[index].type : ValueType{};
}

ValueType either_type(const ValueType& a, const ValueType& b) {
  // A side of which nothing is known may be one that cannot run.
  ValueType type{a.dtype != DType::kUndefined ? a.dtype : b.dtype};
  if (!a.dims || !b.dims || a.dims->size() != b.dims->size()) return type;
  Dims& dims = type.dims.emplace();
  for (size_t i = 0; i < a.dims->size(); ++i) {
    dims.push_back((*a.dims)[i] == (*b.dims)[i] ? (*a.dims)[i] : Dim());
  }
  return type;
}

std::vector<ValueType> infer_if(const Site& site) {
  const size_t count = site.inputs.size() / 2;
  const Tensor* condition = site.inputs[0].constant;
  std::vector<ValueType> types;
  for (size_t i = 1; i <= count; ++i) {
    const ValueType& when_true = site.inputs[i].type;
    const ValueType& when_false = site.inputs[count + i].type;
    types.push_back(condition == nullptr   ? either_type(when_true, when_false)
                    : truth_of(*condition) ? when_true
                                           : when_false);
  }
  return types;
}

/// Any size may change from one iteration to the next.
ValueType carried_type(const ValueType& type) {
  if (!type.dims || may_gain_axes(type.dtype, std::ssize(*type.dims))) return {type.dtype};
  return {type.dtype, Dims(type.dims->size())};
}

std::vector<ValueType> infer_loop_start(const Site& site) {
  std::vector<ValueType> types{{DType::kInt64, Dims{}}, {DType::kBool, Dims{}}};
  for (size_t i = 2; i < site.node.outputs.size(); ++i) {
    types.push_back(carried_type(type_or_unknown(site, i)));
  }
  return types;
}

std::vector<ValueType> infer_loop_end(const Site& site) {
  const auto carried = static_cast<size_t>(site.node.get<int64_t>("carried"));
  std::vector<ValueType> types;
  for (size_t i = 2; i < site.inputs.size(); ++i) {
    const ValueType& type = site.inputs[i].type;
    if (i < 2 + carried || !type.dims) {
      types.push_back(carried_type(type));
      continue;
    }
    Dims dims(1);
    for (const Dim& dim : *type.dims) dims.push_back(dim.is_number() ? dim : Dim());
    types.push_back({type.dtype, dims});
  }
  return types;
}

}  // namespace

bool truth_of(const Tensor& condition) {
  if (condition.dtype() != DType::kBool || condition.size() != 1) {
    bad_input("its condition must be one bool, not {} {}", name_of(condition.dtype()),
              shape_text(condition.shape()));
  }
  return *condition.data() != std::byte{0};
}

std::span<const Operator> control_flow_operators() {
  static constexpr Operator kOperators[] = {
      {kIfOp, infer_if, nullptr},
      {kLoopStartOp, infer_loop_start, nullptr},
      {kLoopEndOp, infer_loop_end, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
