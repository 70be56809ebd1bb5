#include "ops/wide.h"

#include <array>

#include "base/convert.h"
#include "ops/broadcast.h"
#include "ops/scalar_math.h"

namespace bitfold {
namespace {

const void* element_at(const void* array, DType dtype, int64_t index) {
  return static_cast<const std::byte*>(array) + index * bits_of(dtype) / 8;
}

template <BinaryOp kOp>
PairRun run_of_operation(DType dtype) {
  const PairTypes types{dtype, dtype, dtype};
  return visit_wide(dtype, [&]<class T>(T) {
    return pair_run<T>(types, [](T a, T b) { return combine<kOp>(a, b); });
  });
}

}  // namespace

DType wide_type(DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) {
    return std::is_floating_point_v<T> || sizeof(T) == 8 ? dtype : DType::kInt64;
  });
}

Step in_wide_type(const Binding& binding, Step step, bool has_wide_output) {
  constexpr int64_t kAlignment = 64;
  const DType narrow = binding.dtype(0);
  const DType wide = wide_type(narrow);
  if (wide == narrow || !step.run) return step;
  const int64_t inputs = element_count(binding.shape(0));
  const int64_t outputs = has_wide_output ? element_count(binding.output_shape()) : 0;
  const int64_t input_at = round_up(step.scratch_bytes, kAlignment);
  const int64_t output_at = input_at + inputs * bits_of(wide) / 8;
  step.scratch_bytes = output_at + outputs * bits_of(wide) / 8;
  step.run = [=, run = std::move(step.run)](const Call& call) {
    convert(narrow, call.inputs[0], wide, call.scratch + input_at, inputs);
    const std::array<const void*, 2> sources{call.scratch + input_at, call.inputs.back()};
    const std::array<void*, 2> targets{has_wide_output ? call.scratch + output_at : call.outputs[0],
                                       call.outputs.back()};
    run({sources, targets, call.scratch, call.pool});
    convert(wide, call.scratch + output_at, narrow, call.outputs[0], outputs);
  };
  return step;
}

PairTypes pair_types(const Binding& binding) {
  return {binding.dtype(0), binding.dtype(1), binding.outputs[0].dtype};
}

PairRun converting_run(PairRun run, PairTypes native, PairTypes wanted) {
  if (native == wanted) return run;
  for (const DType dtype : {wanted.a, wanted.b, wanted.y}) addressable_bytes(dtype);
  return [=, run = std::move(run)](Stream<void> a, Stream<void> b, void* y, int64_t count) {
    constexpr int64_t kChunk = 256;
    alignas(64) std::array<std::array<std::byte, kChunk * 8>, 3> chunks;
    for (int64_t begin = 0; begin < count; begin += kChunk) {
      const int64_t size = std::min(kChunk, count - begin);
      const auto converted = [&](Stream<void> x, DType from, DType to, void* chunk) {
        convert(from, element_at(x.data, from, x.repeated ? 0 : begin), to, chunk,
                x.repeated ? 1 : size);
        return Stream<void>{chunk, x.repeated};
      };
      run(converted(a, wanted.a, native.a, chunks[0].data()),
          converted(b, wanted.b, native.b, chunks[1].data()), chunks[2].data(), size);
      convert(native.y, chunks[2].data(), wanted.y,
              static_cast<std::byte*>(y) + begin * bits_of(wanted.y) / 8, size);
    }
  };
}

PairRun arithmetic_run(const KernelSet& kernels, BinaryOp op, DType dtype) {
  if (dtype == DType::kBool) bad_input("cannot do arithmetic on bool values");
  if (dtype == DType::kFloat32) {
    return [op, kernel = kernels.elementwise.binary](Stream<void> a, Stream<void> b, void* y,
                                                     int64_t count) {
      kernel(op, {static_cast<const float*>(a.data), a.repeated},
             {static_cast<const float*>(b.data), b.repeated}, static_cast<float*>(y), count);
    };
  }
  switch (op) {
    case BinaryOp::kAdd:
      return run_of_operation<BinaryOp::kAdd>(dtype);
    case BinaryOp::kSub:
      return run_of_operation<BinaryOp::kSub>(dtype);
    case BinaryOp::kMul:
      return run_of_operation<BinaryOp::kMul>(dtype);
    case BinaryOp::kDiv:
      return run_of_operation<BinaryOp::kDiv>(dtype);
    case BinaryOp::kMin:
      return run_of_operation<BinaryOp::kMin>(dtype);
    case BinaryOp::kMax:
      return run_of_operation<BinaryOp::kMax>(dtype);
    default:
      return run_of_operation<BinaryOp::kPRelu>(dtype);
  }
}

void PairLoop::operator()(const void* a, const void* b, const Call& call) const {
  loop.for_each(call.pool, [&](StridedLoop::Offsets at, int64_t index, int64_t count) {
    run({element_at(a, types.a, at.a), loop.inner().a_stride == 0},
        {element_at(b, types.b, at.b), loop.inner().b_stride == 0},
        call.output<std::byte>() + index * bits_of(types.y) / 8, count);
  });
}

Step pairwise_step(const Binding& binding, PairRun run) {
  const PairLoop loop{broadcast_loop(binding.shape(0), binding.shape(1), binding.output_shape()),
                      pair_types(binding), std::move(run)};
  return {[loop](const Call& call) { loop(call.inputs[0], call.inputs[1], call); }};
}

}  // namespace bitfold
