#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace bitfold {

/// The value of a float32 constant with one element.
std::optional<float> scalar_value(const Rewrite& rewrite, std::string_view value);

/// -1 if it is unknown.
int64_t known_rank(const Rewrite& rewrite, std::string_view value);

/// A value and a number.
struct WithScalar {
  std::string value;
  float scalar;
};

/// The operands of the `op` that makes `value`, if one is a scalar that adds no axes. It may be the
/// first only for Add, Mul and Max.
std::optional<WithScalar> scalar_operation(const Rewrite& rewrite, std::string_view value,
                                           std::string_view op);

/// The same for a Mul or a Div, with the factor that it amounts to.
std::optional<WithScalar> scaled_source(const Rewrite& rewrite, std::string_view value);

/// The readers of a value's elements, as opposed to its shape. None if it is an output.
std::vector<const Node*> element_readers(const Rewrite& rewrite, std::string_view value);

/// The `perm` of a Transpose whose input has this rank.
Shape perm_of(const Node& transpose, int64_t rank);

/// The `perm` that swaps the last two axes.
Shape matrix_transposition(int64_t rank);

}  // namespace bitfold
