#pragma once

#include "passes/rewrite.h"

namespace bitfold {

/// Adds the plain nodes that take the place of one node.
class Emitter {
 public:
  Emitter(Rewrite& rewrite, const Node& node) : rewrite_(rewrite), node_(node) {}

  std::string operator()(std::string op, std::vector<std::string> inputs,
                         NameMap<Attribute> attributes = {}) const {
    return rewrite_.add(std::move(op), node_.outputs[0], std::move(inputs), std::move(attributes));
  }
  std::string constant(Tensor value) const {
    return rewrite_.patch.add_constant(node_.outputs[0], std::move(value));
  }
  std::string number(float value) const { return constant(Tensor::scalar(value)); }
  std::string integer(int64_t value) const { return constant(Tensor::scalar(value)); }
  std::string list(const Shape& values) const { return constant(Tensor::vector(values)); }

  /// As a scalar.
  std::string size(const std::string& value, int64_t axis) const {
    return (*this)("Gather", {(*this)("Shape", {value}), integer(axis)});
  }
  std::string slice(const std::string& value, int64_t axis, int64_t begin, int64_t end,
                    int64_t step = 1) const {
    return (*this)("Slice", {value, list({begin}), list({end}), list({axis}), list({step})});
  }

  /// Removes the node, and makes these its outputs.
  void finish(const std::vector<std::string>& results) const {
    rewrite_.patch.remove(node_);
    for (size_t i = 0; i < node_.outputs.size() && i < results.size(); ++i) {
      if (node_.outputs[i].empty()) continue;
      rewrite_.patch.add({"Identity", {results[i]}, {node_.outputs[i]}});
    }
  }

 private:
  Rewrite& rewrite_;
  const Node& node_;
};

}  // namespace bitfold
