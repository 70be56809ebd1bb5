#include "ops/linear/winograd_choice.h"

#include <sstream>

namespace bitfold {

std::string WinogradChoice::text() const {
  std::string text = std::to_string(side);
  for (const Range& range : ranges) text += fmt::format(" {:.0f} {:.0f}", range.low, range.high);
  return text;
}

std::optional<WinogradChoice> WinogradChoice::of(const Node& conv) {
  constexpr int kWidest = 1 << 20;
  if (!conv.has(kWinogradKey)) return std::nullopt;
  std::istringstream numbers(conv.get<std::string>(kWinogradKey));
  WinogradChoice choice;
  numbers >> choice.side;
  for (int low = 0, high = 0; numbers >> low >> high;) {
    if (low > 0 || high < 0 || low == high || low < -kWidest || high > kWidest) break;
    choice.ranges.push_back({static_cast<float>(low), static_cast<float>(high)});
  }
  if ((choice.side != 2 && choice.side != 4) || std::ssize(choice.ranges) != choice.taps()) {
    bad_input("its metadata '{}*' is damaged; quantize the model again", kWinogradKey);
  }
  return choice;
}

bool suits_winograd(const Window& window) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == winograd::kFilterTaps && axis.stride == 1 && axis.dilation == 1;
  };
  return suits(window.y) && suits(window.x);
}

Graph attach_winograd_choices(Graph graph) {
  for (Node& node : graph.nodes) {
    if (node.op != "Conv" || node.outputs.empty()) continue;
    node.attributes.erase(std::string(kWinogradKey));
    node.attributes.erase(std::string(kPoolsByTwo));
    const auto found = graph.metadata.find(std::string(kWinogradKey) + node.outputs[0]);
    if (found != graph.metadata.end()) node.attributes[std::string(kWinogradKey)] = found->second;
  }
  return graph;
}

}  // namespace bitfold
