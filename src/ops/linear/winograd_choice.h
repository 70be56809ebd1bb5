// Winograd's algorithm rounds in the middle of a layer, so it changes the result. `quantize`
// chooses it, and stores the choice as metadata that other runtimes ignore.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/window.h"
#include "kernels/winograd_matrices.h"
#include "numerics/linear.h"

namespace bitfold {

/// With the name of a Conv's output after it, a key of the metadata. Alone, the attribute that the
/// runtime then gives the Conv.
inline constexpr std::string_view kWinogradKey = "bitfold.winograd.";

/// An attribute that lowering gives such a layer, when it has taken in the 2 x 2 MaxPool after it.
inline constexpr std::string_view kPoolsByTwo = "bitfold.pools";

struct WinogradChoice {
  /// Of a tile of outputs: 2 or 4.
  int side = 0;
  /// Of each tap of the transformed input, in whole steps of the input's own codes.
  std::vector<Range> ranges;

  int points() const { return side + 2; }
  int taps() const { return points() * points(); }

  /// The side, and then both ends of each range.
  std::string text() const;
  /// Absent if the node has none. Rejects a malformed one.
  static std::optional<WinogradChoice> of(const Node& conv);
};

inline const winograd::Transform& input_transform(int side) {
  return side == 2 ? winograd::kSmallInput : winograd::kInput;
}

/// Whether the window is 3 x 3, with neither strides nor dilations.
bool suits_winograd(const Window& window);

/// Gives each Conv the choice that the metadata holds for it.
Graph attach_winograd_choices(Graph graph);

}  // namespace bitfold
