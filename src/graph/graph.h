// The one graph type. It holds ONNX models as read, as quantized and as lowered for the runtime.
// Values are known by name, and nodes stand in an order in which they can run.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "graph/value_type.h"

namespace bitfold {

/// The version of ONNX's operators that simplify() brings a graph to, and that ops/ implements.
inline constexpr int64_t kOpset = 21;

using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>>;

template <class T>
using NameMap = std::map<std::string, T, std::less<>>;

struct Node {
  /// "Conv" for ONNX's own operators, and "domain.Name" for others. The runtime's are "bitfold.*".
  std::string op;
  /// An empty name stands for an optional input or output that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  NameMap<Attribute> attributes;
  std::string name;

  /// The name of an input; empty if it is left out.
  const std::string& input(size_t index) const;
  bool has(std::string_view attribute) const { return attributes.contains(attribute); }

  /// A required attribute. Rejects one that is missing or of another type.
  template <class T>
  const T& get(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    if (found == attributes.end()) bad_input("attribute '{}' is missing", attribute);
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr) bad_input("attribute '{}' has the wrong type", attribute);
    return *value;
  }
  template <class T>
  T get(std::string_view attribute, std::type_identity_t<T> fallback) const {
    return has(attribute) ? get<T>(attribute) : fallback;
  }

  /// The name, or that of the first output if it has none.
  const std::string& label() const;
  /// As in "conv3 (Conv)", for messages.
  std::string description() const;
};

/// An input or output of a graph.
struct Port {
  std::string name;
  ValueType type;
};

struct Graph {
  std::string name;
  int64_t opset = kOpset;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;
  NameMap<Tensor> constants;
  /// The model's `metadata_props`. Bitfold's own keys start with "bitfold.".
  NameMap<std::string> metadata;

  /// The constant of this name, or null.
  const Tensor* constant(std::string_view value) const;
};

}  // namespace bitfold
