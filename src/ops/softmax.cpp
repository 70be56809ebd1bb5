// Softmax and LogSoftmax. The greatest value is taken off first, so that exp cannot overflow.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/scalar_math.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

constexpr int64_t kSoftmaxGroup = 256;
/// From this length on, a row fills enough of the vectors to be taken by itself.
constexpr int64_t kLongSoftmaxRow = 8;

/// Each method normalises up to kSoftmaxGroup sets of `size` values, with long calls of the
/// kernels.
struct SoftmaxLoops {
  const ElementwiseKernels* kernels;
  bool is_log;
  int64_t size;

  /// The sets lie one after another.
  void rows(const float* x, float* y, int64_t count) const {
    std::array<float, kSoftmaxGroup> peaks;
    const auto lower = [&](int64_t row) {
      kernels->binary(BinaryOp::kSub, {x + row * size}, {&peaks[row], true}, y + row * size, size);
    };
    for (int64_t row = 0; row < count; ++row) {
      peaks[row] = combine_all<BinaryOp::kMax>(x + row * size, size);
      lower(row);
    }
    kernels->unary({UnaryOp::kExp}, y, y, count * size);
    for (int64_t row = 0; row < count; ++row) {
      float* values = y + row * size;
      const float correction = correction_for(combine_all<BinaryOp::kAdd>(values, size));
      if (is_log) lower(row);
      kernels->binary(correcting_op(), {values}, {&correction, true}, values, size);
    }
  }

  /// The sets lie side by side, and the values of one are `stride` apart.
  void columns(const float* x, float* y, int64_t count, int64_t stride) const {
    std::array<float, kSoftmaxGroup> peaks;
    std::array<float, kSoftmaxGroup> sums{};
    std::copy_n(x, count, peaks.begin());
    for (int64_t at = stride; at < size * stride; at += stride) {
      kernels->binary(BinaryOp::kMax, {peaks.data()}, {x + at}, peaks.data(), count);
    }
    const auto lower = [&](int64_t at) {
      kernels->binary(BinaryOp::kSub, {x + at}, {peaks.data()}, y + at, count);
    };
    for (int64_t at = 0; at < size * stride; at += stride) {
      lower(at);
      kernels->unary({UnaryOp::kExp}, y + at, y + at, count);
      kernels->binary(BinaryOp::kAdd, {sums.data()}, {y + at}, sums.data(), count);
    }
    for (int64_t i = 0; i < count; ++i) sums[i] = correction_for(sums[i]);
    for (int64_t at = 0; at < size * stride; at += stride) {
      if (is_log) lower(at);
      kernels->binary(correcting_op(), {y + at}, {sums.data()}, y + at, count);
    }
  }

  /// Sets that lie one after another, but are too short to fill a vector.
  void short_rows(const float* x, float* y, int64_t count) const {
    std::array<float, kSoftmaxGroup * kLongSoftmaxRow> turned;
    std::array<float, kSoftmaxGroup * kLongSoftmaxRow> results;
    kernels->transpose(sizeof(float), x, size, turned.data(), count, count, size);
    columns(turned.data(), results.data(), count, count);
    kernels->transpose(sizeof(float), results.data(), count, y, size, size, count);
  }

  float correction_for(float sum) const { return is_log ? std::log(sum) : 1 / sum; }
  BinaryOp correcting_op() const { return is_log ? BinaryOp::kSub : BinaryOp::kMul; }
};

std::vector<ValueType> infer_softmax(const Site& site) {
  resolve_axis(site.node.get<int64_t>("axis", -1), std::ssize(site.dims(0)));
  return {{site.dtype(0), site.dims(0)}};
}

Step bind_softmax(const Binding& binding) {
  expect_float_first(binding);
  const AroundAxis x = around_axis(binding.shape(0), binding.node.get<int64_t>("axis", -1));
  const SoftmaxLoops loops{&binding.kernels.elementwise, binding.node.op == "LogSoftmax", x.size};
  if (x.inner == 1) {
    const int64_t grain = std::clamp<int64_t>(kTaskElements / 4 / x.size, 1, kSoftmaxGroup);
    return {[=, softmax = binding.kernels.rows.softmax](const Call& call) {
      call.pool.for_ranges(x.outer, grain, [&](int64_t begin, int64_t end) {
        const float* from = call.input<float>(0) + begin * x.size;
        float* to = call.output<float>() + begin * x.size;
        if (x.size < kLongSoftmaxRow) return loops.short_rows(from, to, end - begin);
        if (loops.is_log) return loops.rows(from, to, end - begin);
        for (int64_t at = 0; at < (end - begin) * x.size; at += x.size) {
          softmax(from + at, to + at, x.size);
        }
      });
    }};
  }
  const int64_t groups = ceil_div(x.inner, kSoftmaxGroup);
  return {[=](const Call& call) {
    call.pool.for_each(x.outer * groups, [&](int64_t task, int /*thread*/) {
      const int64_t column = task % groups * kSoftmaxGroup;
      const int64_t at = task / groups * x.size * x.inner + column;
      loops.columns(call.input<float>(0) + at, call.output<float>() + at,
                    std::min(kSoftmaxGroup, x.inner - column), x.inner);
    });
  }};
}

}  // namespace

std::span<const Operator> softmax_operators() {
  static constexpr std::array kOperators{
      Operator{"Softmax", infer_softmax, bind_softmax},
      Operator{"LogSoftmax", infer_softmax, bind_softmax},
  };
  return kOperators;
}

}  // namespace bitfold
