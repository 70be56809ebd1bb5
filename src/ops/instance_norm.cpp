#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_instance_norm(const Site& site) {
  expect_all_float(site);
  const Dims& dims = site.dims(0);
  for (size_t i = 1; i <= 2; ++i) {
    if (dims.size() < 2 || conflict(dims_of_rank(site, i, 1)[0], dims[1])) {
      bad_input("'{}' has shape {}, but the input {}", site.node.input(i), dims_text(site.dims(i)),
                dims_text(dims));
    }
  }
  return {{DType::kFloat32, dims}};
}

/// Writes `x` less its mean, and returns the variance.
float centre_plane(const KernelSet& kernels, const float* x, float* y, int64_t count) {
  constexpr int64_t kChunk = 1024;
  const auto mean_of = [&](const auto& chunk_at) {
    double total = 0;
    for (int64_t at = 0; at < count; at += kChunk) {
      const int64_t size = std::min(kChunk, count - at);
      float sum = 0;
      kernels.planes.reduce_rows(BinaryOp::kAdd, chunk_at(at, size), 0, 1, size, 0, &sum);
      total += sum;
    }
    return static_cast<float>(total / static_cast<double>(count));
  };
  const float mean = mean_of([&](int64_t at, int64_t) { return x + at; });
  std::array<float, kChunk> squares;
  return mean_of([&](int64_t at, int64_t size) {
    kernels.elementwise.binary(BinaryOp::kSub, {x + at}, {&mean, true}, y + at, size);
    kernels.elementwise.binary(BinaryOp::kMul, {y + at}, {y + at}, squares.data(), size);
    return squares.data();
  });
}

Step bind_instance_norm(const Binding& binding) {
  const AroundAxis x = around_axis(binding.shape(0), 1);
  const auto epsilon = binding.node.get<float>("epsilon", 1e-5F);
  return {[=, kernels = &binding.kernels](const Call& call) {
    call.pool.for_ranges(
        x.outer * x.size, ceil_div(kTaskElements, x.inner), [&](int64_t begin, int64_t end) {
          for (int64_t plane = begin; plane < end; ++plane) {
            float* y = call.output<float>() + plane * x.inner;
            const float variance =
                centre_plane(*kernels, call.input<float>(0) + plane * x.inner, y, x.inner);
            const float factor =
                call.input<float>(1)[plane % x.size] / std::sqrt(variance + epsilon);
            kernels->elementwise.binary(BinaryOp::kMul, {y}, {&factor, true}, y, x.inner);
            kernels->elementwise.binary(BinaryOp::kAdd, {y},
                                        {call.input<float>(2) + plane % x.size, true}, y, x.inner);
          }
        });
  }};
}

}  // namespace

std::span<const Operator> instance_norm_operators() {
  static constexpr std::array kOperators{
      Operator{"InstanceNormalization", infer_instance_norm, bind_instance_norm}};
  return kOperators;
}

}  // namespace bitfold
