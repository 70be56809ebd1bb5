#include <algorithm>

#include "ops/reduction.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

bool is_spatial_mean(const Rewrite& rewrite, const Node& node, const Dims& dims) {
  // With three axes and the last one kept, it is the mean of a layer normalisation.
  if (dims.size() == 3 && node.get<int64_t>("keepdims", 1) != 0) return false;
  std::vector<bool> spatial(dims.size(), true);
  spatial[0] = spatial[1] = false;
  const std::vector<Operand> operands = rewrite.operands(node);
  return reduced_axes({node, operands}) == spatial;
}

bool is_one_window(const Node& pool, const Dims& dims) {
  const auto& kernel = pool.get<Shape>("kernel_shape");
  return std::equal(kernel.begin(), kernel.end(), dims.begin() + 2, dims.end()) &&
         !pool.get<std::string>("auto_pad", "").starts_with("SAME") &&
         lists_only(pool, "pads", 0) && lists_only(pool, "dilations", 1);
}

}  // namespace

void recognize_global_pool(Rewrite& rewrite, const Node& node) {
  const bool is_mean = node.op == "ReduceMean";
  if (!is_mean && node.op != "AveragePool") return;
  const std::string& x = node.input(0);
  const ValueType from = rewrite.type(x);
  const std::optional<Dims> to = rewrite.type(node.outputs[0]).dims;
  if (from.dtype != DType::kFloat32 || !from.dims || !to) return;
  if (from.dims->size() != 3 && from.dims->size() != 4) return;
  if (is_mean ? !is_spatial_mean(rewrite, node, *from.dims) : !is_one_window(node, *from.dims))
    return;
  if (to->size() == from.dims->size()) {
    rewrite.replace(node, "GlobalAveragePool", {x});
    return;
  }
  const std::string pooled = rewrite.patch.fresh_name(node.outputs[0] + "_pooled");
  rewrite.patch.replace(node, {"GlobalAveragePool", {x}, {pooled}, {}, node.name});
  rewrite.patch.add({"Flatten", {pooled}, {node.outputs[0]}});
}

}  // namespace bitfold
