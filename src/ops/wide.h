// Plain operators are written for four wide types only: float32, float64, int64 and uint64.
// Narrower integers and booleans are converted on their way in and out, which keeps the runtime
// small.
#pragma once

#include <functional>
#include <type_traits>

#include "ops/operator.h"
#include "ops/strided.h"

namespace bitfold {

/// The wide type that holds every value of `dtype`. Rejects half-precision and 4-bit types.
DType wide_type(DType dtype);

/// Calls `action(T{})` with the C++ type of wide_type().
template <class Action>
auto visit_wide(DType dtype, const Action& action) {
  const DType wide = wide_type(dtype);
  if (wide == DType::kFloat32) return action(float{});
  if (wide == DType::kFloat64) return action(double{});
  return wide == DType::kUint64 ? action(uint64_t{}) : action(int64_t{});
}

/// Adapts a step that takes input 0, and perhaps gives output 0, in the wide type of that input. It
/// may have up to two inputs and two outputs.
Step in_wide_type(const Binding& binding, Step step, bool has_wide_output = true);

/// The step that calls `run(call, x, y, count)` on each task's part of the first input.
template <class T, class Result = T, class Run>
Step mapping_step(const Binding& binding, const Run& run) {
  return {[run, count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      run(call, call.input<T>(0) + begin, call.output<Result>() + begin, end - begin);
    });
  }};
}

template <class T, class Function>
Step each_element_step(const Binding& binding, Function function) {
  using Result = std::invoke_result_t<Function, T>;
  return mapping_step<T, Result>(binding, [=](const Call&, const T* x, Result* y, int64_t count) {
    std::transform(x, x + count, y, function);
  });
}

/// Makes `count` results, each from one element of `a` and one of `b`. `y` may be `a`.
using PairRun = std::function<void(Stream<void> a, Stream<void> b, void* y, int64_t count)>;

struct PairTypes {
  DType a;
  DType b;
  DType y;

  bool operator==(const PairTypes&) const = default;
};

/// Those of a node's first two inputs, and of its output.
PairTypes pair_types(const Binding& binding);

/// Makes a run that is written for the types `native` work on the types `wanted`.
PairRun converting_run(PairRun run, PairTypes native, PairTypes wanted);

/// The run of `function(T, T)` on arrays of any types.
template <class T, class Function>
PairRun pair_run(PairTypes types, Function function) {
  using Result = std::invoke_result_t<Function, T, T>;
  const auto run = [=](Stream<void> a, Stream<void> b, void* y, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      static_cast<Result*>(y)[i] = function(static_cast<const T*>(a.data)[a.repeated ? 0 : i],
                                            static_cast<const T*>(b.data)[b.repeated ? 0 : i]);
    }
  };
  return converting_run(run, {kDTypeOf<T>, kDTypeOf<T>, kDTypeOf<Result>}, types);
}

/// ElementwiseKernels::binary for any type of numbers.
PairRun arithmetic_run(const KernelSet& kernels, BinaryOp op, DType dtype);

/// Fills output 0 from two arrays, which `loop` pairs.
struct PairLoop {
  StridedLoop loop;
  PairTypes types;
  PairRun run;

  void operator()(const void* a, const void* b, const Call& call) const;
};

/// The step of an operator with two inputs that broadcast.
Step pairwise_step(const Binding& binding, PairRun run);

}  // namespace bitfold
