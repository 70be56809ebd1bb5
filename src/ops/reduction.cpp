// Reductions, ArgMax and ArgMin, and running sums.
#include "ops/reduction.h"

#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/scalar_math.h"
#include "ops/wide.h"

namespace bitfold {
namespace {

bool keeps_dims(const Site& site) {
  return site.node.get<int64_t>("keepdims", 1) != 0;
}

Dims dims_after_reducing(const Site& site, const std::vector<bool>& is_reduced) {
  Dims dims;
  for (size_t i = 0; i < is_reduced.size(); ++i) {
    if (!is_reduced[i] || keeps_dims(site)) dims.push_back(is_reduced[i] ? 1 : site.dims(0)[i]);
  }
  return dims;
}

std::vector<ValueType> infer_reduce(const Site& site) {
  if (const auto is_reduced = reduced_axes(site)) {
    return {{site.dtype(0), dims_after_reducing(site, *is_reduced)}};
  }
  const size_t rank = site.dims(0).size();
  if (keeps_dims(site)) return {{site.dtype(0), Dims(rank)}};
  const std::optional<Dims> axes = list_entries(site, 1);
  if (!axes || axes->size() > rank) return {{site.dtype(0)}};
  return {{site.dtype(0), Dims(rank - axes->size())}};
}

/// The input's axes in two loops: over the outputs, and over the elements that make one output.
struct ReductionLoops {
  StridedLoop kept;
  StridedLoop reduced;

  /// Whether neighbouring outputs come from neighbouring elements, and so are made side by side.
  bool is_side_by_side() const { return kept.size() > 1 && kept.inner().a_stride == 1; }
};

ReductionLoops reduction_loops(const Binding& binding) {
  if (binding.has(1) && !list_numbers(binding, 1)) binding.constant(1);  // Asks for the axes.
  const std::optional<std::vector<bool>> is_reduced = reduced_axes(binding);
  if (!is_reduced) fail("its axes are not known");
  const Shape shape = binding.shape(0);
  const Shape strides = dense_strides(shape);
  std::vector<StridedLoop::Axis> kept;
  std::vector<StridedLoop::Axis> reduced;
  for (size_t i = 0; i < shape.size(); ++i) {
    ((*is_reduced)[i] ? reduced : kept).push_back({shape[i], strides[i], 0});
  }
  return {StridedLoop(kept), StridedLoop(reduced)};
}

/// Makes `count` outputs whose first elements lie along the inner kept axis, from `x` on.
template <BinaryOp kOp, class T>
void reduce_run(const PlaneKernels& kernels, const ReductionLoops& loops, const T* x, T* y,
                int64_t count) {
  std::fill_n(y, count, neutral_value<kOp, T>());
  const int64_t kept_stride = loops.kept.inner().a_stride;
  const int64_t reduced_stride = loops.reduced.inner().a_stride;
  loops.reduced.walk(0, loops.reduced.size(), [&](StridedLoop::Offsets at, int64_t, int64_t size) {
    if constexpr (!std::is_same_v<T, float>) {
      for (int64_t i = 0; i < count; ++i) {
        const T* values = x + at.a + i * kept_stride;
        for (int64_t j = 0; j < size; ++j) y[i] = combine<kOp>(y[i], values[j * reduced_stride]);
      }
    } else if (loops.is_side_by_side()) {
      kernels.reduce_columns(kOp, x + at.a, reduced_stride, size, count, y);
    } else {
      kernels.reduce_rows(kOp, x + at.a, kept_stride, count, size, neutral_value<kOp, T>(), y);
    }
  });
}

template <class T>
void divide_by_count(T* sums, int64_t count, int64_t divisor) {
  for (int64_t i = 0; i < count; ++i) {
    sums[i] = combine<BinaryOp::kDiv>(sums[i], static_cast<T>(divisor));
  }
}

/// Makes the outputs [index, index + count) from the input's elements from `offset` on.
using ReduceOutputs = std::function<void(const Call& call, const ReductionLoops& loops,
                                         int64_t offset, int64_t index, int64_t count)>;

Step reducing_step(const Binding& binding, const ReduceOutputs& reduce) {
  const ReductionLoops loops = reduction_loops(binding);
  if (loops.reduced.size() == 1) return {};
  // Side by side, a task takes enough outputs to fill several vectors.
  const int64_t grain = std::max<int64_t>(kTaskElements / (loops.reduced.size() + 1),
                                          loops.is_side_by_side() ? 256 : 1);
  return {[=](const Call& call) {
    const auto run = [&](StridedLoop::Offsets at, int64_t index, int64_t count) {
      reduce(call, loops, at.a, index, count);
    };
    loops.kept.for_each(call.pool, run, grain);
  }};
}

/// With nothing to reduce, a narrow type's own limit is the answer, not that of the wide type.
template <BinaryOp kOp>
Step empty_reduction_step(const Binding& binding) {
  const Tensor value = visit_dtype(
      binding.dtype(0), []<class T>(T) { return Tensor::scalar(neutral_value<kOp, T>()); });
  return {[value, count = element_count(binding.output_shape())](const Call& call) {
    fill_elements(call.outputs[0], count, value.data(), static_cast<int>(value.bytes()));
  }};
}

template <BinaryOp kOp>
Step bind_reduce(const Binding& binding) {
  const PlaneKernels* kernels = &binding.kernels.planes;
  const bool is_mean = binding.node.op == "ReduceMean";
  if (element_count(binding.shape(0)) == 0 && !is_mean) return empty_reduction_step<kOp>(binding);
  return in_wide_type(binding, visit_wide(binding.dtype(0), [&]<class T>(T) {
                        return reducing_step(
                            binding, [=](const Call& call, const ReductionLoops& loops,
                                         int64_t offset, int64_t index, int64_t count) {
                              T* y = call.output<T>() + index;
                              reduce_run<kOp>(*kernels, loops, call.input<T>(0) + offset, y, count);
                              if (kOp == BinaryOp::kAdd && is_mean)
                                divide_by_count(y, count, loops.reduced.size());
                            });
                      }));
}

std::vector<ValueType> infer_arg_max(const Site& site) {
  const Dims& dims = site.dims(0);
  const int64_t axis = resolve_axis(site.node.get<int64_t>("axis", 0), std::ssize(dims));
  if (dims[axis] == 0) bad_input("axis {} of {} is empty", axis, dims_text(dims));
  return {{DType::kInt64, dims_after_reducing(site, axis_mask({axis}, std::ssize(dims)))}};
}

Step bind_arg_max(const Binding& binding) {
  const AroundAxis x = around_axis(binding.shape(0), binding.node.get<int64_t>("axis", 0));
  const bool takes_last = binding.node.get<int64_t>("select_last_index", 0) != 0;
  const bool is_min = binding.node.op == "ArgMin";
  const Step step = visit_wide(binding.dtype(0), [&]<class T>(T) -> Step {
    return {[=](const Call& call) {
      const int64_t grain = ceil_div(kTaskElements, x.size);
      call.pool.for_ranges(x.outer * x.inner, grain, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const T* values = call.input<T>(0) + i / x.inner * x.size * x.inner + i % x.inner;
          int64_t best = 0;
          T most = values[0];
          for (int64_t j = 1; j < x.size; ++j) {
            const T value = values[j * x.inner];
            if ((is_min ? value < most : value > most) || (takes_last && value == most)) {
              best = j;
              most = value;
            }
          }
          call.output<int64_t>()[i] = best;
        }
      });
    }};
  });
  return in_wide_type(binding, step, /*has_wide_output=*/false);
}

std::vector<ValueType> infer_cumulative_sum(const Site& site) {
  single_entry(site, 1, Dim());
  return {{site.dtype(0), site.dims(0)}};
}

Step bind_cumulative_sum(const Binding& binding) {
  const AroundAxis x = around_axis(binding.shape(0), binding.constant(1).to_vector<int64_t>()[0]);
  const bool is_exclusive = binding.node.get<int64_t>("exclusive", 0) != 0;
  const bool is_reversed = binding.node.get<int64_t>("reverse", 0) != 0;
  const int64_t stride = is_reversed ? -x.inner : x.inner;
  return in_wide_type(
      binding, visit_wide(binding.dtype(0), [&]<class T>(T) -> Step {
        return {[=](const Call& call) {
          for (int64_t line = 0; line < x.outer * x.inner; ++line) {
            int64_t at = (line / x.inner * x.size + (is_reversed ? x.size - 1 : 0)) * x.inner +
                         line % x.inner;
            T sum = 0;
            for (int64_t i = 0; i < x.size; ++i, at += stride) {
              const T next = combine<BinaryOp::kAdd>(sum, call.input<T>(0)[at]);
              call.output<T>()[at] = is_exclusive ? sum : next;
              sum = next;
            }
          }
        }};
      }));
}

}  // namespace

std::optional<std::vector<bool>> reduced_axes(const Site& site) {
  const int64_t rank = std::ssize(site.dims(0));
  const auto axes = site.has(1) ? list_numbers(site, 1) : std::vector<int64_t>();
  if (!axes) return std::nullopt;
  if (!axes->empty()) return axis_mask(*axes, rank);
  return std::vector<bool>(rank, site.node.get<int64_t>("noop_with_empty_axes", 0) == 0);
}

std::span<const Operator> reduction_operators() {
  static constexpr std::array kOperators{
      Operator{"ReduceSum", infer_reduce, bind_reduce<BinaryOp::kAdd>},
      Operator{"ReduceMean", infer_reduce, bind_reduce<BinaryOp::kAdd>},
      Operator{"ReduceMin", infer_reduce, bind_reduce<BinaryOp::kMin>},
      Operator{"ReduceMax", infer_reduce, bind_reduce<BinaryOp::kMax>},
      Operator{"ReduceProd", infer_reduce, bind_reduce<BinaryOp::kMul>},
      Operator{"ReduceL1", infer_reduce, nullptr},
      Operator{"ReduceL2", infer_reduce, nullptr},
      Operator{"ReduceSumSquare", infer_reduce, nullptr},
      Operator{"ReduceLogSum", infer_reduce, nullptr},
      Operator{"ReduceLogSumExp", infer_reduce, nullptr},
      Operator{"ArgMax", infer_arg_max, bind_arg_max},
      Operator{"ArgMin", infer_arg_max, bind_arg_max},
      Operator{"CumSum", infer_cumulative_sum, bind_cumulative_sum},
  };
  return kOperators;
}

}  // namespace bitfold
