// Einsum, as a chain of matrix products. A constant operand becomes a MatMul's plain matrix of
// weights, so that it is quantized like any other.
#include "ops/einsum.h"

#include <algorithm>

#include "passes/decompose/formula.h"

namespace bitfold {
namespace {

/// A value, with a label for each of its axes.
struct Labelled {
  std::string value;
  std::string labels;
};

bool has_label(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

/// Those of `labels` that are among `others`, or those that are not.
std::string labels_among(std::string labels, std::string_view others, bool among = true) {
  std::erase_if(labels, [&](char label) { return has_label(others, label) != among; });
  return labels;
}

Shape axes_of(const Labelled& x, std::string_view labels) {
  Shape axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(x.labels.find(label)));
  return axes;
}

std::string arranged(Formula& f, const Labelled& x, std::string_view labels) {
  return f.transpose(x.value, axes_of(x, labels));
}

std::vector<std::string> sizes_of(Formula& f, const Labelled& x, std::string_view labels) {
  std::vector<std::string> sizes;
  for (const int64_t axis : axes_of(x, labels)) sizes.push_back(f.size(x.value, axis));
  return sizes;
}

std::string joint_size(Formula& f, const Labelled& x, std::string_view labels) {
  std::string product = f.list({1});
  for (const std::string& size : sizes_of(f, x, labels)) product = f("Mul", {product, size});
  return product;
}

/// Where a label occurs twice, only the diagonal counts.
Labelled with_distinct_labels(Formula& f, Labelled x) {
  for (int64_t axis = std::ssize(x.labels) - 1; axis > 0; --axis) {
    const auto first = static_cast<int64_t>(x.labels.find(x.labels[axis]));
    if (first == axis) continue;
    const auto along = [&](int64_t a) {
      return f.positions(f.size(x.value, a), std::ssize(x.labels) - 1 - a);
    };
    const std::string zero = f("CastLike", {f.number(0), x.value});
    const std::string diagonal =
        f("Where", {f("Equal", {along(first), along(axis)}), x.value, zero});
    x.value = f("ReduceSum", {diagonal, f.list({axis})}, {{"keepdims", 0}});
    x.labels.erase(axis, 1);
  }
  return x;
}

Labelled summed_down_to(Formula& f, const Labelled& x, std::string_view needed) {
  const Shape axes = axes_of(x, labels_among(x.labels, needed, false));
  if (axes.empty()) return x;
  return {f("ReduceSum", {x.value, f.list(axes)}, {{"keepdims", 0}}),
          labels_among(x.labels, needed)};
}

/// Gives `x` an axis of size 1 for each of `labels` that it lacks.
std::string spread_over(Formula& f, const Labelled& x, const std::string& labels) {
  const Shape added = axes_of({"", labels}, labels_among(labels, x.labels, false));
  const std::string value = arranged(f, x, labels_among(labels, x.labels));
  return added.empty() ? value : f("Unsqueeze", {value, f.list(added)});
}

/// Multiplies, and sums over the shared labels that are not `needed`. Only floats have a MatMul.
Labelled contracted(Formula& f, const Labelled& a, const Labelled& b, std::string_view needed,
                    bool is_float) {
  const std::string shared = labels_among(a.labels, b.labels);
  const std::string batch = labels_among(shared, needed);
  const std::string inner = labels_among(shared, needed, false);
  const std::string rows = labels_among(a.labels, shared, false);
  const std::string columns = labels_among(b.labels, shared, false);
  const std::string labels = batch + rows + columns;
  if (inner.empty() || !is_float) {
    const std::string all = labels + inner;
    return summed_down_to(f, {f("Mul", {spread_over(f, a, all), spread_over(f, b, all)}), all},
                          needed);
  }
  const auto matrices = [&](const Labelled& x, const std::string& stack, const std::string& down,
                            const std::string& across) {
    std::string value = arranged(f, x, stack + down + across);
    if (down.size() == 1 && across.size() == 1) return value;
    std::vector<std::string> sizes = sizes_of(f, x, stack);
    sizes.insert(sizes.end(), {joint_size(f, x, down), joint_size(f, x, across)});
    return f.reshape_to(value, sizes);
  };
  // Against one matrix, the first operand's own axes can stay apart.
  const std::string apart = batch.empty() && !rows.empty() ? rows.substr(0, rows.size() - 1) : "";
  const std::string joined = rows.substr(apart.size());
  Labelled product{
      f("MatMul", {matrices(a, batch + apart, joined, inner), matrices(b, batch, inner, columns)}),
      labels};
  if (joined.size() == 1 && columns.size() == 1) return product;
  std::vector<std::string> sizes = sizes_of(f, product, batch);
  for (const std::string& size : sizes_of(f, a, rows)) sizes.push_back(size);
  for (const std::string& size : sizes_of(f, b, columns)) sizes.push_back(size);
  return {f.reshape_to(product.value, sizes), labels};
}

}  // namespace

std::string spell_einsum(Formula& f) {
  std::vector<size_t> ranks;
  for (size_t i = 0; i < f.node.inputs.size(); ++i) ranks.push_back(f.rank(i));
  const Equation equation = equation_of(f.node, ranks);
  const bool is_float = f.rewrite.type(f.input(0)).dtype == DType::kFloat32;
  std::vector<Labelled> operands;
  for (size_t i = 0; i < ranks.size(); ++i) {
    operands.push_back(with_distinct_labels(f, {f.input(i), equation.inputs[i]}));
  }
  std::stable_partition(operands.begin(), operands.end(), [&](const Labelled& x) {
    return f.rewrite.graph.constant(x.value) == nullptr;
  });

  Labelled result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = equation.output;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    const Labelled left = summed_down_to(f, result, needed + operands[i].labels);
    const Labelled right = summed_down_to(f, operands[i], needed + result.labels);
    result = contracted(f, left, right, needed, is_float);
  }
  return arranged(f, summed_down_to(f, result, equation.output), equation.output);
}

}  // namespace bitfold
