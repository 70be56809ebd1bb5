// ONNX's Attention and RotaryEmbedding. They never run, because simplify() spells them out.
#include <array>

#include "ops/arguments.h"
#include "ops/families.h"

namespace bitfold {
namespace {

/// An input as [batch, heads, tokens, size]. With three axes, `attribute` counts its heads.
Dims dims_by_head(const Site& site, size_t input, std::string_view attribute) {
  const Dims& dims = site.dims(input);
  if (site.dtype(input) != DType::kFloat32 || dims.size() != site.dims(0).size() ||
      (dims.size() != 3 && dims.size() != 4)) {
    bad_input("'{}' must be floats with 3 or 4 axes, as many as the first input has; it is {} {}",
              site.node.input(input), name_of(site.dtype(input)), dims_text(dims));
  }
  if (dims.size() == 4) return dims;
  const auto heads = site.node.get<int64_t>(attribute);
  if (heads < 1 || (dims[2].is_number() && dims[2].value() % heads != 0)) {
    bad_input("'{}' is {}, which does not divide {}", attribute, heads, dims[2].text());
  }
  return {dims[0], heads, dims[1], dims[2] / heads};
}

std::vector<ValueType> infer_onnx_attention(const Site& site) {
  const Dims q = dims_by_head(site, 0, "q_num_heads");
  Dims k = dims_by_head(site, 1, "kv_num_heads");
  Dims v = dims_by_head(site, 2, "kv_num_heads");
  if (site.has(4) != site.has(5) || (site.has(4) && site.dims(4).size() != 4)) {
    bad_input("its past keys and values must come together, each with 4 axes");
  }
  if (site.has(4)) k[2] = v[2] = k[2] + site.dims(4)[2];
  const Dims y =
      site.dims(0).size() == 3 ? Dims{q[0], q[2], q[1] * v[3]} : Dims{q[0], q[1], q[2], v[3]};
  constexpr DType kFloat = DType::kFloat32;
  return {{kFloat, y}, {kFloat, k}, {kFloat, v}, {kFloat, Dims{q[0], q[1], q[2], k[2]}}};
}

std::vector<ValueType> infer_rotary_embedding(const Site& site) {
  dims_by_head(site, 0, "num_heads");
  const size_t rank = site.has(3) ? 2 : 3;
  if (site.dims(1).size() != rank || site.dims(2).size() != rank) {
    bad_input("its cosines and sines must have {} axes", rank);
  }
  return {{DType::kFloat32, site.dims(0)}};
}

}  // namespace

std::span<const Operator> newer_attention_operators() {
  static constexpr std::array kOperators{
      Operator{"Attention", infer_onnx_attention, nullptr},
      Operator{"RotaryEmbedding", infer_rotary_embedding, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
