#include <algorithm>

#include "passes/rules.h"

namespace bitfold {

void upgrade_resize(Rewrite& rewrite, const Node& node) {
  if ((node.op != "Upsample" && node.op != "Resize") || rewrite.graph.opset > 10) return;
  const std::string scales =
      node.has("scales") ? rewrite.patch.add_constant(
                               "scales", Tensor::vector(node.get<std::vector<float>>("scales")))
                         : node.input(1);
  // These opsets round down where they enlarge, and up where they shrink.
  const Tensor* factors = rewrite.float_constant(scales);
  const bool shrinks =
      factors != nullptr &&
      std::ranges::any_of(factors->values<float>(), [](float factor) { return factor < 1; });
  const auto mode = node.get<std::string>("mode", "nearest");
  rewrite.replace(node, "Resize", {node.input(0), "", scales},
                  {{"mode", mode == "bilinear" ? "linear" : mode},
                   {"coordinate_transformation_mode", "asymmetric"},
                   {"nearest_mode", shrinks ? "ceil" : "floor"}});
}

}  // namespace bitfold
