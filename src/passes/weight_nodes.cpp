#include "passes/weight_nodes.h"

#include <algorithm>
#include <numeric>

#include "graph/own_format.h"
#include "ops/arguments.h"

namespace bitfold {
namespace {

std::string write_cast(const Tensor& values, DType dtype, const GraphSink& sink) {
  std::string stored = sink.constant(values);
  if (values.dtype() == dtype) return stored;
  return sink.node({"Cast", {stored}, {}, {{"to", static_cast<int64_t>(dtype)}}});
}

std::string write_entries(const EncodedWeights& weights, const GraphSink& sink) {
  if (weights.is_linear() && (weights.bits == 8 || weights.bits == 4)) {
    // ONNX Runtime keeps a layer in float if int4 goes straight into DequantizeLinear.
    const DType dtype = weights.bits == 8 ? DType::kInt8 : DType::kInt4;
    const Tensor codes = Tensor::view(dtype, weights.shape, weights.labels.data()).copy();
    return write_cast(codes, DType::kInt8, sink);
  }
  return sink.node({decode_op(weights.bits),
                    {sink.constant(weights.labels), sink.constant(weights.table),
                     sink.constant(Tensor::vector(weights.shape))}});
}

/// The shape in which one value per channel broadcasts over the weights.
Shape channel_shape(const EncodedWeights& weights) {
  Shape shape(weights.shape.size(), 1);
  shape[weights.axis] = weights.outputs();
  return shape;
}

std::string write_scaled(const std::string& value, const EncodedWeights& weights,
                         const GraphSink& sink) {
  const Tensor& scales = weights.scales.value();
  const Shape shape = scales.size() == 1 ? Shape{} : channel_shape(weights);
  return sink.node({"Mul", {value, sink.constant(scales.reshaped(shape))}});
}

class WeightReader {
 public:
  WeightReader(const Graph& graph, const Links& links, int64_t axis)
      : graph_(graph), links_(links), weights_{.axis = axis} {}

  std::optional<EncodedWeights> read(std::string_view value) {
    const Node* sum = links_.producer(value, "Sum");
    if (sum != nullptr && sum->inputs.size() == 1) value = sum->inputs[0];
    const Node* dequantize = links_.producer(value, "DequantizeLinear");
    const Node* product = links_.producer(value, "Mul");
    bool found = false;
    if (const Tensor* floats = stored(value, {DType::kFloat32, DType::kFloat16})) {
      weights_ = EncodedWeights::of_floats(*floats, weights_.axis);
      found = has_channels();
    } else if (dequantize != nullptr) {
      found = read_entries(dequantize->inputs[0]) && read_scales(*dequantize) &&
              read_zeros(*dequantize);
    } else if (product != nullptr) {
      const Node* groups = links_.producer(product->inputs[0], "DequantizeLinear");
      found = (groups != nullptr ? read_groups(*groups) : read_entries(product->inputs[0])) &&
              read_channel_scales(product->inputs[1]);
    } else {
      found = read_entries(value);
    }
    return found ? std::optional(weights_) : std::nullopt;
  }

 private:
  bool has_channels() const {
    return weights_.shape.size() >= 2 && element_count(weights_.shape) > 0 &&
           (weights_.axis == 0 || weights_.shape.size() == 2);
  }

  /// The constant of one of these types that `value` is, or is widened from.
  const Tensor* stored(std::string_view value, std::initializer_list<DType> dtypes) const {
    const Node* cast = links_.producer(value, "Cast");
    const Tensor* tensor = graph_.constant(cast != nullptr ? cast->inputs[0] : value);
    if (tensor == nullptr || std::ranges::count(dtypes, tensor->dtype()) == 0) return nullptr;
    const DType wider = tensor->dtype() == DType::kInt4 ? DType::kInt8 : DType::kFloat32;
    return cast == nullptr || cast->get<int64_t>("to") == static_cast<int64_t>(wider) ? tensor
                                                                                      : nullptr;
  }

  bool read_entries(std::string_view value) {
    const Node* decode = links_.producer(value);
    if (decode != nullptr && decode->op.starts_with(kDecodeOp)) {
      weights_.labels = *graph_.constant(decode->inputs[0]);
      weights_.table = *graph_.constant(decode->inputs[1]);
      weights_.shape = graph_.constant(decode->inputs[2])->to_vector<int64_t>();
      weights_.bits = static_cast<int>(weights_.labels.shape()[1]);
      return has_channels();
    }
    const Tensor* codes =
        decode != nullptr
            ? stored(value, {DType::kInt4})
            : stored(value, {DType::kInt8, DType::kUint8, DType::kInt4, DType::kUint4});
    if (codes == nullptr) return false;
    weights_.labels = *codes;
    weights_.shape = codes->shape();
    weights_.bits = bits_of(codes->dtype());
    weights_.table = linear_table(weights_.bits);
    if (codes->dtype() == DType::kUint8 || codes->dtype() == DType::kUint4) {
      // Unsigned codes and their zero points both move down by half of their range.
      code_offset_ = 1 << (weights_.bits - 1);
      const std::span<int8_t> table = weights_.table.mutable_values<int8_t>();
      std::iota(table.begin(), table.end(), -code_offset_);
    }
    return has_channels();
  }

  bool read_channel_scales(std::string_view value) {
    const Tensor* scales = graph_.constant(value);
    if (scales == nullptr || (scales->rank() > 0 && scales->shape() != channel_shape(weights_)))
      return false;
    weights_.scales = scales->rank() == 0 ? *scales : scales->reshaped({scales->size()});
    return true;
  }

  bool read_scales(const Node& dequantize) {
    const Tensor* scales = stored(dequantize.inputs[1], {DType::kFloat32, DType::kFloat16});
    if (scales == nullptr) return false;
    weights_.scales = *scales;
    return (scales->size() == 1 && scales->rank() <= 1) || read_blocks(dequantize);
  }

  bool read_blocks(const Node& dequantize) {
    const int64_t axis =
        resolve_axis(dequantize.get<int64_t>("axis", 1), std::ssize(weights_.shape));
    const auto block = dequantize.get<int64_t>("block_size", 0);
    if (axis != (block > 0 ? 1 - weights_.axis : weights_.axis)) return false;
    weights_.group_size = std::clamp<int64_t>(block, 0, weights_.shape[axis]);
    return true;
  }

  bool read_groups(const Node& dequantize) {
    const Tensor* multipliers = stored(dequantize.inputs[1], {DType::kUint8});
    if (multipliers == nullptr) return false;
    weights_.multipliers = *multipliers;
    return read_entries(dequantize.inputs[0]) && read_blocks(dequantize) &&
           weights_.group_size > 0 && multipliers->shape() == weights_.group_shape() &&
           read_zeros(dequantize);
  }

  bool read_zeros(const Node& dequantize) {
    const Tensor* given = graph_.constant(dequantize.input(2));
    if (given == nullptr && !dequantize.input(2).empty()) return false;
    std::vector<int32_t> zeros = given != nullptr ? given->to_vector<int32_t>() : std::vector{0};
    for (int32_t& zero : zeros) zero -= code_offset_;
    if (std::ranges::count(zeros, 0) == std::ssize(zeros)) return true;
    weights_.zeros =
        Tensor::of(given != nullptr ? given->shape() : Shape{}, zeros).cast(DType::kInt8);
    return weights_.table.dtype() == DType::kInt8;
  }

  const Graph& graph_;
  const Links& links_;
  EncodedWeights weights_;
  int code_offset_ = 0;
};

}  // namespace

std::string write_weights(const EncodedWeights& weights, const GraphSink& sink) {
  if (weights.bits > 8) return write_cast(weights.labels, DType::kFloat32, sink);
  std::string entries = write_entries(weights, sink);
  if (weights.table.dtype() == DType::kFloat32) {
    return weights.scales ? write_scaled(entries, weights, sink) : entries;
  }
  Node dequantize{"DequantizeLinear", {entries}};
  dequantize.inputs.push_back(write_cast(
      weights.multipliers ? *weights.multipliers : weights.scales.value(), DType::kFloat32, sink));
  if (weights.zeros) dequantize.inputs.push_back(sink.constant(*weights.zeros));
  if (weights.group_size > 0) {
    dequantize.attributes = {{"axis", 1 - weights.axis}, {"block_size", weights.group_size}};
  } else if (weights.scales->rank() > 0) {
    dequantize.attributes = {{"axis", weights.axis}};
  }
  // With the Mul last, ONNX Runtime does not fuse groups into integer operators that reject them.
  const std::string values = sink.node(std::move(dequantize));
  return weights.multipliers ? write_scaled(values, weights, sink) : values;
}

std::optional<EncodedWeights> read_weights(const Graph& graph, const Links& links,
                                           std::string_view value, int64_t axis) {
  return WeightReader(graph, links, axis).read(value);
}

}  // namespace bitfold
