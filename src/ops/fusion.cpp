#include "ops/fusion.h"

#include <algorithm>
#include <limits>

namespace bitfold {
namespace {

std::optional<QuantParams> fused_params(const Node& node, const std::string& role) {
  if (!node.has(role + "_scale")) return std::nullopt;
  return QuantParams{node.get<float>(role + "_scale"),
                     static_cast<int32_t>(node.get<int64_t>(role + "_zero"))};
}

void store_params(Node& node, const std::string& role, const std::optional<QuantParams>& params) {
  if (!params) return;
  node.attributes[role + "_scale"] = params->scale;
  node.attributes[role + "_zero"] = int64_t{params->zero_point};
}

}  // namespace

int32_t highest_code_of(const Node& node) {
  return static_cast<int32_t>(std::clamp<int64_t>(node.get<int64_t>(kHighestCode, 255), 0, 255));
}

Fusion Fusion::of(const Node& node) {
  Fusion fusion{fused_params(node, "input"), fused_params(node, "second"),
                fused_params(node, "output")};
  if (node.has("activation")) {
    fusion.activation =
        Unary{static_cast<UnaryOp>(node.get<int64_t>("activation")),
              node.get<float>("activation_alpha"), node.get<float>("activation_beta")};
  }
  fusion.highest_code = highest_code_of(node);
  return fusion;
}

void Fusion::store_in(Node& node) const {
  store_params(node, "input", input);
  store_params(node, "second", second);
  store_params(node, "output", output);
  node.attributes[std::string(kHighestCode)] = int64_t{highest_code};
  if (activation) {
    node.attributes["activation"] = static_cast<int64_t>(activation->op);
    node.attributes["activation_alpha"] = activation->alpha;
    node.attributes["activation_beta"] = activation->beta;
  }
}

Range Fusion::limits() const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Range clip = activation && !has_curve() ? Range{activation->alpha, activation->beta}
                                                : Range{-kInfinity, kInfinity};
  if (!output) return clip;
  const auto code = [&](float value) {
    return static_cast<float>(quantize_value(value, *output, {0, highest_code}) -
                              output->zero_point);
  };
  return {code(clip.low), code(clip.high)};
}

}  // namespace bitfold
