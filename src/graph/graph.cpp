#include "graph/graph.h"

#include "graph/inner_form.h"

namespace bitfold {

const std::string& Node::input(size_t index) const {
  static const std::string kAbsent;
  return index < inputs.size() ? inputs[index] : kAbsent;
}

const std::string& Node::label() const {
  return name.empty() && !outputs.empty() ? outputs[0] : name;
}

std::string Node::description() const {
  const bool is_ours = op.starts_with("bitfold.") || op.starts_with(kInnerDomain);
  return fmt::format("{} ({})", label(), is_ours ? op.substr(op.find('.') + 1) : op);
}

const Tensor* Graph::constant(std::string_view value) const {
  const auto found = constants.find(value);
  return found == constants.end() ? nullptr : &found->second;
}

}  // namespace bitfold
