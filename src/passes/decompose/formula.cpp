#include "passes/decompose/formula.h"

#include "passes/rules.h"

namespace bitfold {

const std::string& Formula::input(size_t index) const {
  if (!has(index)) bad_input("input {} is missing", index);
  return node.inputs[index];
}

Dims Formula::dims(size_t index) const {
  const std::optional<Dims> known = rewrite.type(input(index)).dims;
  if (known) return *known;
  if (!rewrite.patch.empty()) throw TypeNeeded();
  bad_input("the rank of '{}' is unknown; declare the shapes of the model's inputs", input(index));
}

std::string Formula::operator()(const char* op, std::vector<Value> inputs,
                                NameMap<Attribute> attributes) {
  return rewrite.add(op, node.outputs[0], std::move(inputs), std::move(attributes));
}

std::string Formula::constant(Tensor value) {
  return rewrite.patch.add_constant(node.outputs[0] + "_c", std::move(value));
}

std::string Formula::number(float value) {
  return constant(Tensor::scalar(value));
}

std::string Formula::integer(int64_t value) {
  return constant(Tensor::scalar(value));
}

std::string Formula::list(const std::vector<int64_t>& values) {
  return constant(Tensor::vector(values));
}

std::string Formula::attribute(std::string_view name, float fallback) {
  return number(node.get<float>(name, fallback));
}

std::string Formula::cast(const Value& x, DType to) {
  return (*this)("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

std::string Formula::reshape(const Value& x, const std::vector<int64_t>& shape) {
  return (*this)("Reshape", {x, list(shape)});
}

std::string Formula::reshape_to(const Value& x, std::vector<Value> lists) {
  if (lists.empty()) return reshape(x, {});
  return (*this)("Reshape", {x, (*this)("Concat", std::move(lists), {{"axis", 0}})},
                 {{"allowzero", 1}});
}

std::string Formula::transpose(const Value& x, const std::vector<int64_t>& order) {
  return std::is_sorted(order.begin(), order.end()) ? x
                                                    : (*this)("Transpose", {x}, {{"perm", order}});
}

std::string Formula::slice(const Value& x, int64_t axis, int64_t begin, int64_t end) {
  return (*this)("Slice", {x, list({begin}), list({end}), list({axis})});
}

std::string Formula::size(const Value& x, int64_t axis) {
  return (*this)("Gather", {(*this)("Shape", {x}), list({axis})});
}

std::string Formula::positions(const Value& count, int64_t trailing) {
  Shape shape(trailing + 1, 1);
  shape[0] = -1;
  return reshape((*this)("Range", {integer(0), reshape(count, {}), integer(1)}), shape);
}

void Formula::give(size_t output, const Value& value) {
  if (output < node.outputs.size() && !node.outputs[output].empty()) {
    rewrite.patch.redirect(node.outputs[output], value);
  }
}

void decompose_rare_operator(Rewrite& rewrite, const Node& node) {
  for (const auto family :
       {arithmetic_formulas, arrangement_formulas, integer_formulas, tabular_formulas}) {
    for (const Decomposition& decomposition : family()) {
      if (decomposition.op != node.op) continue;
      Formula formula(rewrite, node);
      try {
        const std::string result = decomposition.spell(formula);
        if (result.empty()) return;
        formula.give(0, result);
        rewrite.patch.remove(node);
      } catch (const Formula::TypeNeeded&) {
        return;  // The rule comes back to the node in its next round.
      }
    }
  }
}

}  // namespace bitfold
