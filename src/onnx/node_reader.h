// The messages of a model that hold no graph, and a first look at those that may.
#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "onnx/tensor_reader.h"

namespace bitfold::onnx {

bool is_default_domain(std::string_view domain);

/// As Node::op spells it.
std::string operator_name(std::string_view domain, std::string_view type);

/// Sequences and maps get an undefined element type.
Port read_port(std::string_view bytes);

/// An AttributeProto whose value has not been read.
struct StoredAttribute {
  std::string name;
  std::string_view bytes;
  /// In a function, the attribute of the call that it stands for.
  std::string reference;
  std::optional<std::string_view> graph;

  static StoredAttribute of(std::string_view bytes);
  /// Absent for a kind that a Node cannot hold.
  std::optional<Attribute> value(TensorReader& tensors) const;
};

/// A NodeProto, with names as its own graph has them.
struct StoredNode {
  /// Without attributes.
  Node node;
  std::string overload;
  std::vector<StoredAttribute> attributes;

  static StoredNode of(std::string_view bytes);
};

}  // namespace bitfold::onnx
