#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ops/operator.h"

namespace bitfold {

/// Every operator, sorted by name.
std::span<const Operator> all_operators();

/// Null if there is none of that name.
const Operator* find_operator(std::string_view name);

/// The graph's operators that Bitfold lacks, each once.
std::vector<std::string> missing_operators(const Graph& graph);

}  // namespace bitfold
