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

/// Lets find_operator() find operators that the runtime itself has no need of. They must outlive
/// all its calls, and their names start with "bitfold.", so that no model can ask for them.
void register_operators(std::span<const Operator> operators);

/// The graph's operators that Bitfold lacks, each once.
std::vector<std::string> missing_operators(const Graph& graph);

}  // namespace bitfold
