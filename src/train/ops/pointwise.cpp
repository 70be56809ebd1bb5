// Fake quantization, and the gradients that ordinary operators would take several passes for.
#include <array>
#include <functional>

#include "ops/arguments.h"
#include "ops/strided.h"
#include "train/ops/operators.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_like_first(const Site& site) {
  return {{DType::kFloat32, site.dims(0)}};
}

Step bind_unary_gradient(const Binding& binding) {
  const Node& node = binding.node;
  const Unary unary{static_cast<UnaryOp>(node.get<int64_t>("op")), node.get<float>("alpha"),
                    node.get<float>("beta")};
  return {[unary, kernel = kernels_for(binding).unary_gradient,
           count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      kernel(unary, call.input<float>(0) + begin, call.input<float>(1) + begin,
             call.output<float>() + begin, end - begin);
    });
  }};
}

Extremes code_limits(const Node& node) {
  return {node.get<float>("lowest"), node.get<float>("highest")};
}

Step bind_fake_quantize(const Binding& binding) {
  return {[codes = code_limits(binding.node), kernel = kernels_for(binding).fake_quantize,
           count = element_count(binding.shape(0))](const Call& call) {
    call.pool.for_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
      kernel(call.input<float>(0) + begin, *call.input<float>(1), codes,
             call.output<float>() + begin, end - begin);
    });
  }};
}

std::vector<ValueType> infer_fake_quantize_gradient(const Site& site) {
  return {site.type(0), site.type(1)};
}

Step bind_fake_quantize_gradient(const Binding& binding) {
  const auto run = [codes = code_limits(binding.node),
                    kernel = kernels_for(binding).fake_quantize_gradient,
                    count = element_count(binding.shape(0))](const Call& call) {
    sum_in_parts(call.pool, count, 1, reinterpret_cast<float*>(call.scratch), call.output<float>(1),
                 [&](int64_t begin, int64_t end, float* sum) {
                   *sum = kernel(call.input<float>(0) + begin, *call.input<float>(1), codes,
                                 call.input<float>(2) + begin, call.output<float>() + begin,
                                 end - begin);
                 });
  };
  return {.run = run, .scratch_bytes = 4 * partial_sum_floats(1)};
}

std::vector<ValueType> infer_column_sums(const Site& site) {
  return {{DType::kFloat32, Dims{site.dims(0).back()}}};
}

Step bind_column_sums(const Binding& binding) {
  const int64_t columns = binding.shape(0).back();
  const auto run = [columns, kernel = kernels_for(binding).add_column_sums,
                    rows = element_count(binding.shape(0)) / columns](const Call& call) {
    sum_in_parts(call.pool, rows, columns, reinterpret_cast<float*>(call.scratch),
                 call.output<float>(), [&](int64_t begin, int64_t end, float* sums) {
                   kernel(call.input<float>(0) + begin * columns, nullptr, end - begin, columns,
                          sums);
                 });
  };
  return {.run = run, .scratch_bytes = 4 * partial_sum_floats(columns)};
}

std::vector<ValueType> infer_scatter(const Site& site) {
  return {ValueType::of(DType::kFloat32, site.node.get<Shape>("input_shape"))};
}

/// The Gather has checked the indices by the time that this runs.
Step bind_scatter(const Binding& binding) {
  const AroundAxis sizes = around_axis(binding.output_shape(), binding.node.get<int64_t>("axis"));
  return {[sizes, picks = element_count(binding.shape(1))](const Call& call) {
    call.pool.for_each(sizes.outer, [&](int64_t outer, int) {
      const float* source = call.input<float>(0) + outer * picks * sizes.inner;
      float* target = call.output<float>() + outer * sizes.size * sizes.inner;
      std::fill_n(target, sizes.size * sizes.inner, 0.0F);
      for (int64_t pick = 0; pick < picks; ++pick, source += sizes.inner) {
        const int64_t index = call.input<int64_t>(1)[pick];
        float* entry = target + (index < 0 ? index + sizes.size : index) * sizes.inner;
        std::transform(entry, entry + sizes.inner, source, entry, std::plus());
      }
    });
  }};
}

}  // namespace

std::span<const Operator> pointwise_gradient_operators() {
  static constexpr std::array kOperators{
      Operator{kUnaryGradientOp, infer_like_first, bind_unary_gradient},
      Operator{kFakeQuantizeOp, infer_like_first, bind_fake_quantize},
      Operator{kFakeQuantizeGradientOp, infer_fake_quantize_gradient, bind_fake_quantize_gradient},
      Operator{kColumnSumsOp, infer_column_sums, bind_column_sums},
      Operator{kScatterOp, infer_scatter, bind_scatter},
  };
  return kOperators;
}

}  // namespace bitfold
