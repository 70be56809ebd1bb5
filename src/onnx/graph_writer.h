// The messages of a model that are small enough to be built in strings.
#pragma once

#include <protozero/pbf_builder.hpp>
#include <string>

#include "graph/graph.h"
#include "onnx/schema.h"

namespace bitfold::onnx {

template <class Field>
using Builder = protozero::pbf_builder<Field>;

/// The start of a length-delimited field: its key and its length.
template <class Field>
std::string field_head(Field field, int64_t length) {
  std::string head;
  protozero::add_varint_to_buffer(
      &head, protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&head, length);
  return head;
}

/// The name, type and shape of a TensorProto.
std::string tensor_type_fields(const std::string& name, const Tensor& tensor);
/// A TensorProto, up to where its elements start.
std::string tensor_head(const std::string& name, const Tensor& tensor, const std::string& padding);

/// As the file will have it. Empty for ONNX's own operators.
std::string domain_of(const Node& node);

/// Each subgraph is the name of an attribute, and a GraphProto.
void write_node(Builder<NodeField> message, const Node& node,
                const NameMap<std::string>& subgraphs = {});

/// The GraphProto, but for its initializers. Branches and loop bodies become subgraphs.
std::string graph_structure(const Graph& graph);

}  // namespace bitfold::onnx
