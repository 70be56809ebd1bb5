#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace bitfold {

/// An Einsum's equation, with a label for every axis. Those of an ellipsis are not letters.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
};

/// Rejects an equation that is malformed, or does not fit the inputs' ranks.
Equation equation_of(const Node& node, const std::vector<size_t>& ranks);

}  // namespace bitfold
