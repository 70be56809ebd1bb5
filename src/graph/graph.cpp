#include "graph/graph.h"

namespace bitfold {

const std::string& Node::input(size_t index) const {
  static const std::string kAbsent;
  return index < inputs.size() ? inputs[index] : kAbsent;
}

const std::string& Node::label() const {
  return name.empty() && !outputs.empty() ? outputs[0] : name;
}

std::string Node::description() const {
  return fmt::format("{} ({})", label(),
                     op.starts_with("bitfold.") ? op.substr(op.find('.') + 1) : op);
}

const Tensor* Graph::constant(std::string_view value) const {
  const auto found = constants.find(value);
  return found == constants.end() ? nullptr : &found->second;
}

}  // namespace bitfold
