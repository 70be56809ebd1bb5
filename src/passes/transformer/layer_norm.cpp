// With m the mean, r = 1 / sqrt(variance + epsilon) and g the gain, exporters write
//
//     (x - m) r                PyTorch, with the variance as the mean of (x - m)^2
//     (x - m) (r g)            Flax, with the variance as max(0, mean(x^2) - m^2)
//     x (r g) + (b - m (r g))  Keras
//     x r                      RMSNorm, with the mean of x^2 for the variance
#include "ops/layer_norm.h"

#include <algorithm>
#include <cmath>

#include "ops/arguments.h"
#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

/// The mean of a value over some axes, which are sorted.
struct MeanOf {
  std::string value;
  Shape axes;

  bool operator==(const MeanOf&) const = default;
};

/// `gain / sqrt(mean((x - m)^2) + epsilon)`, where m is the mean if `centered`, and else 0.
struct InverseDeviation {
  MeanOf of;
  bool centered = false;
  float epsilon = 0;
  /// The name of a constant, or empty.
  std::string gain;
};

class NormMatcher {
 public:
  explicit NormMatcher(Rewrite& rewrite) : rewrite_(rewrite), links_(rewrite.links) {}

  void match(const Node& node, bool centered) {
    if (node.inputs.size() != 2 || (node.op != "Mul" && node.op != "Div" && node.op != "Add"))
      return;
    for (size_t side = 0; side < (node.op == "Div" ? 1 : 2); ++side) {
      const std::string& first = node.inputs[side];
      const std::string& second = node.inputs[1 - side];
      if (node.op == "Add") {
        if (centered && match_shifted(node, first, second)) return;
        continue;
      }
      const auto norm = node.op == "Div" ? deviation(second) : inverse_deviation(second);
      if (!norm || norm->centered != centered) continue;
      if (centered ? centering(first) == norm->of : first == norm->of.value) {
        return emit(node, *norm, "");
      }
    }
  }

 private:
  /// What a statistic was before it got its axes back. Each use checks the shape that it ends with.
  const std::string& unshaped(const std::string& value) const {
    const Node* node = links_.producer(value);
    if (node == nullptr) return value;
    const auto wide_dims = [&](const std::string& name) {
      Dims dims = rewrite_.type(name).dims.value_or(Dims{Dim()});
      std::erase(dims, 1);
      return dims;
    };
    const bool keeps_order =
        node->op == "Unsqueeze" ||
        ((node->op == "Reshape" || node->op == "Expand") &&
         std::ranges::equal(wide_dims(value), wide_dims(node->input(0)), std::not_fn(conflict)));
    return keeps_order ? node->input(0) : value;
  }

  const std::string& bare(const std::string& value) const {
    const std::string* source = &value;
    while (source != &unshaped(*source)) source = &unshaped(*source);
    return *source;
  }

  std::optional<MeanOf> mean(const std::string& value) const {
    const std::optional<WithScalar> scaled = scaled_source(rewrite_, bare(value));
    const Node* reduce =
        links_.producer(bare(scaled ? scaled->value : value), scaled ? "ReduceSum" : "ReduceMean");
    const Tensor* axes = reduce != nullptr ? rewrite_.graph.constant(reduce->input(1)) : nullptr;
    if (axes == nullptr || axes->size() == 0) return std::nullopt;
    const ValueType type = rewrite_.type(reduce->input(0));
    if (!type.dims || type.dtype != DType::kFloat32) return std::nullopt;
    MeanOf result{reduce->input(0),
                  resolve_axes(axes->to_vector<int64_t>(), std::ssize(*type.dims))};
    std::ranges::sort(result.axes);
    double count = 1;
    for (const int64_t axis : result.axes) {
      if (!(*type.dims)[axis].is_number()) return std::nullopt;
      count *= static_cast<double>((*type.dims)[axis].value());
    }
    const bool averages = !scaled || std::abs(scaled->scalar * count - 1) < 1e-6;
    return averages && count > 1 && count < 1e7 ? std::optional(result) : std::nullopt;
  }

  /// Whether `value` has one element for each set that is averaged, in the place of that set.
  bool lines_up(const std::string& value, const MeanOf& mean) const {
    Dims wanted = *rewrite_.type(mean.value).dims;
    const Dims dims = rewrite_.type(value).dims.value_or(Dims{});
    if (dims.size() != wanted.size()) return false;
    for (const int64_t axis : mean.axes) {
      if (dims[axis] != 1) return false;
      wanted[axis] = 1;
    }
    return std::ranges::equal(dims, wanted, std::not_fn(conflict));
  }

  /// Empty if `value` is no square.
  std::string root(const std::string& value) const {
    const Node* product = links_.producer(bare(value), "Mul");
    if (product != nullptr && product->input(0) == product->input(1)) return product->input(0);
    const std::optional<WithScalar> power = scalar_operation(rewrite_, bare(value), "Pow");
    return power && power->scalar == 2 ? power->value : "";
  }

  std::optional<MeanOf> mean_square(const std::string& value) const {
    std::optional<MeanOf> squares = mean(value);
    if (!squares || bare(squares->value) != squares->value) return std::nullopt;
    squares->value = root(squares->value);
    return squares->value.empty() ? std::nullopt : squares;
  }

  /// The mean that `value` has had taken off.
  std::optional<MeanOf> centering(const std::string& value) const {
    const Node* difference = links_.producer(value, "Sub");
    if (difference == nullptr) return std::nullopt;
    const std::optional<MeanOf> taken = mean(difference->input(1));
    return taken && taken->value == difference->input(0) && lines_up(difference->input(1), *taken)
               ? taken
               : std::nullopt;
  }

  /// From `variance + epsilon`.
  std::optional<InverseDeviation> padded_variance(const std::string& value) const {
    const std::optional<WithScalar> sum = scalar_operation(rewrite_, bare(value), "Add");
    if (!sum) return std::nullopt;
    if (const std::optional<MeanOf> squares = mean_square(sum->value)) {
      const std::optional<MeanOf> taken = centering(squares->value);
      const bool centered = taken && taken->axes == squares->axes;
      return InverseDeviation{centered ? *taken : *squares, centered, sum->scalar};
    }
    const std::optional<WithScalar> floor = scalar_operation(rewrite_, bare(sum->value), "Max");
    const Node* difference =
        links_.producer(bare(floor && floor->scalar == 0 ? floor->value : sum->value), "Sub");
    if (difference == nullptr) return std::nullopt;
    const std::optional<MeanOf> squares = mean_square(difference->input(0));
    if (!squares || squares != mean(root(difference->input(1)))) return std::nullopt;
    return InverseDeviation{*squares, true, sum->scalar};
  }

  /// From `(variance + epsilon)^power`, for a power of 1/2 or -1/2.
  std::optional<InverseDeviation> power_of_variance(const std::string& value, float power) const {
    if (const auto raised = scalar_operation(rewrite_, bare(value), "Pow")) {
      return raised->scalar == power ? padded_variance(raised->value) : std::nullopt;
    }
    const Node* node = links_.producer(bare(value));
    if (node == nullptr) return std::nullopt;
    if (power > 0) return node->op == "Sqrt" ? padded_variance(node->input(0)) : std::nullopt;
    if (node->op == "Reciprocal") return power_of_variance(node->input(0), -power);
    const bool inverts = node->op == "Div" && scalar_value(rewrite_, node->input(0)) == 1;
    return inverts ? power_of_variance(node->input(1), -power) : std::nullopt;
  }

  std::optional<InverseDeviation> deviation(const std::string& value, float power = 0.5F) const {
    const std::optional<InverseDeviation> norm = power_of_variance(value, power);
    return norm && lines_up(value, norm->of) ? norm : std::nullopt;
  }

  std::optional<InverseDeviation> inverse_deviation(const std::string& value) const {
    const Node* product = links_.producer(value, "Mul");
    if (product == nullptr) return deviation(value, -0.5F);
    const size_t side = rewrite_.float_constant(product->input(0)) != nullptr ? 0 : 1;
    if (rewrite_.float_constant(product->input(side)) == nullptr) return std::nullopt;
    std::optional<InverseDeviation> norm = deviation(product->input(1 - side), -0.5F);
    if (norm) norm->gain = product->input(side);
    return norm;
  }

  /// Keras's form.
  bool match_shifted(const Node& sum, const std::string& scaled, const std::string& shift) {
    const Node* product = links_.producer(scaled, "Mul");
    const Node* difference = links_.producer(shift, "Sub");
    if (product == nullptr || difference == nullptr) return false;
    const Node* scaled_mean = links_.producer(difference->input(1), "Mul");
    for (size_t i = 0; i < 4 && scaled_mean != nullptr; ++i) {
      const std::string& factor = product->input(i % 2);
      const std::string& center = scaled_mean->input(1 - i / 2);
      if (scaled_mean->input(i / 2) != factor) continue;
      const std::optional<InverseDeviation> norm = inverse_deviation(factor);
      if (norm && norm->centered && product->input(1 - i % 2) == norm->of.value &&
          mean(center) == norm->of && lines_up(center, norm->of)) {
        emit(sum, *norm, difference->input(0));
        return true;
      }
    }
    return false;
  }

  /// The gain and the offset follow as nodes of their own, for fold_norm_affine().
  void emit(const Node& last, const InverseDeviation& norm, const std::string& offset) {
    const Dims dims = *rewrite_.type(norm.of.value).dims;
    const std::string& stem = last.outputs[0];
    Shape perm = first_axes(std::ssize(dims));
    Shape sizes;
    for (const int64_t axis : norm.of.axes) {
      std::erase(perm, axis);
      perm.push_back(axis);
      sizes.push_back(dims[axis].value());
    }
    const bool moves = !std::ranges::is_sorted(perm);
    const Tensor ones = Tensor::of(sizes, std::vector<float>(element_count(sizes), 1));
    std::string y = norm.of.value;
    if (moves) y = rewrite_.add("Transpose", stem, {y}, {{"perm", perm}});
    y = rewrite_.add(norm.centered ? "LayerNormalization" : "RMSNormalization", stem,
                     {y, rewrite_.patch.add_constant("gain", ones)},
                     {{"axis", -std::ssize(sizes)}, {"epsilon", norm.epsilon}});
    if (moves) y = rewrite_.add("Transpose", stem, {y}, {{"perm", inverse_permutation(perm)}});
    if (!norm.gain.empty()) y = rewrite_.add("Mul", stem, {y, norm.gain});
    if (!offset.empty()) y = rewrite_.add("Add", stem, {y, offset});
    rewrite_.replace(last, "Identity", {y});
  }

  Rewrite& rewrite_;
  const Links& links_;
};

/// A constant that meets the result of a normalization after `transpose`, which may be null, in the
/// shape of `gain`. Absent if it varies along other axes.
std::optional<Tensor> shaped_as_gain(const Tensor& constant, const Node* transpose, int64_t rank,
                                     const Tensor& gain) {
  if (constant.rank() > rank || gain.rank() > rank) return std::nullopt;
  Shape shape = constant.shape();
  shape.insert(shape.begin(), rank - constant.rank(), 1);
  Tensor values = constant.reshaped(shape);
  if (transpose != nullptr) {
    values =
        compute("Transpose", {values}, {{"perm", inverse_permutation(perm_of(*transpose, rank))}});
  }
  const Shape last(values.shape().end() - gain.rank(), values.shape().end());
  const auto stretches = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  if (element_count(last) != values.size() || !std::ranges::equal(last, gain.shape(), stretches)) {
    return std::nullopt;
  }
  return values.reshaped(last);
}

}  // namespace

void recognize_layer_norm(Rewrite& rewrite, const Node& node) {
  NormMatcher(rewrite).match(node, true);
}

void recognize_rms_norm(Rewrite& rewrite, const Node& node) {
  NormMatcher(rewrite).match(node, false);
}

void fold_norm_affine(Rewrite& rewrite, const Node& node) {
  if (!is_row_norm(node)) return;
  const Tensor* gain = rewrite.float_constant(node.input(1));
  const Tensor* offset = rewrite.float_constant(node.input(2));
  if (gain == nullptr || (offset == nullptr && !node.input(2).empty())) return;
  const Node* transpose = rewrite.links.sole_consumer(node.outputs[0], "Transpose");
  const std::string& result = (transpose != nullptr ? *transpose : node).outputs[0];
  const Node* next = rewrite.links.sole_consumer(result);
  if (next == nullptr || (next->op != "Mul" && next->op != "Add")) return;
  const Tensor* constant = rewrite.float_constant(next->input(next->input(0) == result ? 1 : 0));
  if (constant == nullptr) return;
  const auto values = shaped_as_gain(*constant, transpose, known_rank(rewrite, result), *gain);
  if (!values) return;

  Node folded = node;
  if (next->op == "Mul") rewrite.set_constant_input(folded, 1, compute("Mul", {*gain, *values}));
  if (next->op == "Add" || offset != nullptr) {
    const Tensor before =
        offset != nullptr ? *offset : Tensor::zeros(DType::kFloat32, gain->shape());
    rewrite.set_constant_input(folded, 2, compute(next->op, {before, *values}));
  }
  rewrite.patch.replace(node, std::move(folded));
  rewrite.replace(*next, "Identity", {result});
}

}  // namespace bitfold
