// Rare operators have no kernels. Each is a formula in common ones, so it runs, quantizes and is
// written at any opset just as they are.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/rewrite.h"

namespace bitfold {

/// Spells out one node. Values are names; what depends on constants alone is folded afterwards.
class Formula {
 public:
  using Value = std::string;
  /// Thrown by a formula that needs a type which an earlier rewrite has yet to reveal.
  struct TypeNeeded {};

  Formula(Rewrite& rewrite, const Node& node) : rewrite(rewrite), node(node) {}

  Rewrite& rewrite;
  const Node& node;

  bool has(size_t index) const { return !node.input(index).empty(); }
  /// Rejects an input that is left out.
  const Value& input(size_t index) const;
  /// Of an input. A formula asks before it adds anything.
  Dims dims(size_t index) const;
  int64_t rank(size_t index) const { return std::ssize(dims(index)); }

  /// Adds a node.
  Value operator()(const char* op, std::vector<Value> inputs, NameMap<Attribute> attributes = {});
  Value constant(Tensor value);
  Value number(float value);
  Value integer(int64_t value);
  Value list(const std::vector<int64_t>& values);
  /// A float attribute, as a scalar.
  Value attribute(std::string_view name, float fallback);
  Value cast(const Value& x, DType to);
  Value reshape(const Value& x, const std::vector<int64_t>& shape);
  /// The shape is the given lists, joined. A size of 0 means 0.
  Value reshape_to(const Value& x, std::vector<Value> lists);
  Value transpose(const Value& x, const std::vector<int64_t>& order);
  Value slice(const Value& x, int64_t axis, int64_t begin, int64_t end);
  /// The size of one axis, as a list.
  Value size(const Value& x, int64_t axis);
  /// 0, 1, ... below `count`, along an axis that has `trailing` axes of size 1 after it.
  Value positions(const Value& count, int64_t trailing = 0);
  /// Lets `value` stand for one of the node's outputs, if the node has it.
  void give(size_t output, const Value& value);
};

/// `spell` returns the first output, and gives any others. An empty name leaves the node be.
struct Decomposition {
  std::string_view op;
  Formula::Value (*spell)(Formula& f);
};

std::span<const Decomposition> arithmetic_formulas();
std::span<const Decomposition> arrangement_formulas();
std::span<const Decomposition> integer_formulas();
std::span<const Decomposition> tabular_formulas();
Formula::Value spell_einsum(Formula& f);

}  // namespace bitfold
