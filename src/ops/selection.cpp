// Operators that choose elements by their values: TopK, NonZero, Unique and NonMaxSuppression.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/wide.h"

namespace bitfold {
namespace {

/// A total order, as sorting needs: NaN comes after every number.
template <class T>
bool sorts_before(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return !std::isnan(a);
  }
  return a < b;
}

std::vector<ValueType> infer_top_k(const Site& site) {
  Dims dims = site.dims(0);
  Dim& size = dims[resolve_axis(site.node.get<int64_t>("axis", -1), std::ssize(dims))];
  expect_indices(site, 1);
  const Dim k = single_entry(site, 1, Dim());
  if (k.is_number() && size.is_number() && k.value() > size.value()) {
    bad_input("cannot take {} of {} values", k.value(), size.value());
  }
  if (site.node.outputs.size() != 2) bad_input("it must have two outputs");
  size = k;
  return {{site.dtype(0), dims}, {DType::kInt64, dims}};
}

/// Puts first in `order` the positions of the best `k`; of equal values the earlier wins.
void rank_best(std::span<int64_t> order, int64_t k,
               const std::function<bool(int64_t, int64_t)>& is_better) {
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](int64_t a, int64_t b) {
    return a < b ? !is_better(b, a) : is_better(a, b);
  });
}

Step bind_top_k(const Binding& binding) {
  const auto axis = binding.node.get<int64_t>("axis", -1);
  const AroundAxis x = around_axis(binding.shape(0), axis);
  const int64_t k = around_axis(binding.output_shape(), axis).size;
  const bool largest = binding.node.get<int64_t>("largest", 1) != 0;
  return in_wide_type(binding, visit_wide(binding.dtype(0), [&]<class T>(T) {
                        const auto run = [=](const Call& call) {
                          const std::span order(reinterpret_cast<int64_t*>(call.scratch), x.size);
                          for (int64_t line = 0; line < x.outer * x.inner; ++line) {
                            const auto start = [&](int64_t size) {
                              return line / x.inner * size * x.inner + line % x.inner;
                            };
                            const auto value = [values = call.input<T>(0) + start(x.size),
                                                &x](int64_t i) { return values[i * x.inner]; };
                            const auto is_better = [&](int64_t a, int64_t b) {
                              return sorts_before(value(largest ? b : a), value(largest ? a : b));
                            };
                            rank_best(order, k, std::cref(is_better));
                            for (int64_t i = 0; i < k; ++i) {
                              call.output<T>(0)[start(k) + i * x.inner] = value(order[i]);
                              call.output<int64_t>(1)[start(k) + i * x.inner] = order[i];
                            }
                          }
                        };
                        return Step{.run = run, .scratch_bytes = x.size * int64_t{sizeof(int64_t)}};
                      }));
}

std::vector<ValueType> infer_non_zero(const Site& site) {
  return {{DType::kInt64, Dims{std::ssize(site.dims(0)), Dim()}}};
}

std::vector<Tensor> evaluate_non_zero(const Site& site) {
  const Tensor mask = site.constant(0).cast(DType::kBool);
  const std::span<const bool> is_set = mask.values<bool>();
  const Shape strides = dense_strides(mask.shape());
  Tensor found(DType::kInt64, {mask.rank(), std::ranges::count(is_set, true)});
  auto next = found.mutable_values<int64_t>().begin();
  for (int64_t axis = 0; axis < mask.rank(); ++axis) {
    for (int64_t i = 0; i < mask.size(); ++i) {
      if (is_set[i]) *next++ = i / strides[axis] % mask.shape()[axis];
    }
  }
  return {found};
}

/// Without an axis, Unique works on the flattened input.
int64_t unique_axis(const Site& site) {
  return site.node.has("axis")
             ? resolve_axis(site.node.get<int64_t>("axis"), std::ssize(site.dims(0)))
             : 0;
}

std::vector<ValueType> infer_unique(const Site& site) {
  Dims dims = site.node.has("axis") ? site.dims(0) : Dims{product_of(site.dims(0))};
  const Dim entries = std::exchange(dims[unique_axis(site)], Dim());
  const ValueType list{DType::kInt64, Dims(1)};
  return {{site.dtype(0), dims}, list, {DType::kInt64, Dims{entries}}, list};
}

/// The entries along an axis, in groups of equal ones. Each group is in the input's order.
std::vector<Shape> equal_groups(const Tensor& input, const AroundAxis& x) {
  const Tensor wide = input.cast(wide_type(input.dtype()));
  const auto is_less =
      visit_wide(input.dtype(), [&]<class T>(T) -> std::function<bool(int64_t, int64_t)> {
        return [values = wide.values<T>(), x](int64_t a, int64_t b) {
          for (int64_t i = 0; i < x.outer * x.inner; ++i) {
            const T* line = &values[i / x.inner * x.size * x.inner + i % x.inner];
            if (sorts_before(line[a * x.inner], line[b * x.inner])) return true;
            if (sorts_before(line[b * x.inner], line[a * x.inner])) return false;
          }
          return false;
        };
      });
  Shape order(x.size);
  rank_best(order, x.size, is_less);
  std::vector<Shape> groups;
  for (const int64_t entry : order) {
    if (groups.empty() || is_less(groups.back()[0], entry)) groups.emplace_back();
    groups.back().push_back(entry);
  }
  return groups;
}

std::vector<Tensor> evaluate_unique(const Site& site) {
  const Tensor& input = site.constant(0);
  Shape shape = site.node.has("axis") ? input.shape() : Shape{input.size()};
  const AroundAxis x = around_axis(shape, unique_axis(site));
  const std::vector<Shape> groups = equal_groups(input, x);
  const int64_t count = std::ssize(groups);
  const bool is_sorted = site.node.get<int64_t>("sorted", 1) != 0;
  Shape order(count);
  rank_best(order, count,
            [&](int64_t a, int64_t b) { return !is_sorted && groups[a][0] < groups[b][0]; });

  shape[unique_axis(site)] = count;
  Tensor values(input.dtype(), shape);
  Shape firsts;
  Shape counts;
  Shape inverse(x.size);
  const int64_t bytes = x.inner * addressable_bytes(input.dtype());
  for (int64_t i = 0; i < count; ++i) {
    const Shape& group = groups[order[i]];
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
    for (const int64_t entry : group) inverse[entry] = i;
    for (int64_t outer = 0; outer < x.outer; ++outer) {
      std::copy_n(input.data() + (outer * x.size + group[0]) * bytes, bytes,
                  values.data() + (outer * count + i) * bytes);
    }
  }
  std::vector results{values, Tensor::vector(firsts), Tensor::vector(inverse),
                      Tensor::vector(counts)};
  results.resize(site.node.outputs.size());
  return results;
}

std::vector<ValueType> infer_suppression(const Site& site) {
  expect_float_first(site);
  expect_type_of_first(site, 1);
  expect_scalar_like_first(site, 3);
  expect_scalar_like_first(site, 4);
  const Dims& boxes = dims_of_rank(site, 0, 3);
  const Dims& scores = dims_of_rank(site, 1, 3);
  if (conflict(boxes[0], scores[0]) || conflict(boxes[1], scores[2]) || conflict(boxes[2], 4)) {
    bad_input("boxes {} do not fit scores {}", dims_text(boxes), dims_text(scores));
  }
  if (site.has(2) && conflict(product_of(site.dims(2)), 1))
    bad_input("its limit must be one value");
  return {{DType::kInt64, Dims{Dim(), 3}}};
}

struct DetectionBox {
  std::array<float, 2> low;
  std::array<float, 2> high;

  /// From two opposite corners, or from a centre and a size.
  DetectionBox(const float* values, bool is_centred) {
    for (int i = 0; i < 2; ++i) {
      low[i] = is_centred ? values[i] - values[i + 2] / 2 : std::min(values[i], values[i + 2]);
      high[i] = is_centred ? values[i] + values[i + 2] / 2 : std::max(values[i], values[i + 2]);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Intersection over union.
  float overlap(const DetectionBox& other) const {
    float common = 1;
    for (int i = 0; i < 2; ++i) {
      common *= std::max(0.0F, std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]));
    }
    return common > 0 ? common / (area() + other.area() - common) : 0;
  }
};

std::vector<Tensor> evaluate_suppression(const Site& site) {
  const Shape shape = site.constant(1).shape();
  const bool is_centred = site.node.get<int64_t>("center_point_box", 0) != 0;
  const int64_t most = site.has(2) ? site.constant(2).to_vector<int64_t>()[0] : 0;
  const float most_overlap = site.has(3) ? site.constant(3).values<float>()[0] : 0;
  const bool has_floor = site.has(4);
  const float floor = has_floor ? site.constant(4).values<float>()[0] : 0;
  Shape chosen;
  for (int64_t list = 0; shape[2] > 0 && list < shape[0] * shape[1]; ++list) {
    const int64_t image = list / shape[1];
    const std::span scores = site.constant(1).values<float>().subspan(list * shape[2], shape[2]);
    Shape candidates;
    for (int64_t i = 0; i < shape[2]; ++i) {
      if (!has_floor || scores[i] > floor) candidates.push_back(i);
    }
    Shape order(candidates.size());
    rank_best(order, std::ssize(order), [&](int64_t a, int64_t b) {
      return sorts_before(scores[candidates[b]], scores[candidates[a]]);
    });
    std::vector<DetectionBox> kept;
    for (size_t i = 0; i < order.size() && std::ssize(kept) < most; ++i) {
      const int64_t index = candidates[order[i]];
      const DetectionBox box(&site.constant(0).values<float>()[(image * shape[2] + index) * 4],
                             is_centred);
      if (std::ranges::any_of(
              kept, [&](const DetectionBox& other) { return box.overlap(other) > most_overlap; }))
        continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {image, list % shape[1], index});
    }
  }
  return {Tensor::of({std::ssize(chosen) / 3, 3}, chosen)};
}

}  // namespace

std::span<const Operator> selection_operators() {
  static constexpr std::array kOperators{
      Operator{"TopK", infer_top_k, bind_top_k},
      Operator{"NonZero", infer_non_zero, nullptr, evaluate_non_zero},
      Operator{"Unique", infer_unique, nullptr, evaluate_unique},
      Operator{"NonMaxSuppression", infer_suppression, nullptr, evaluate_suppression},
  };
  return kOperators;
}

}  // namespace bitfold
