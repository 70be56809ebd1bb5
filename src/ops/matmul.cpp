// Gemm and MatMul, and bitfold.Linear, which is a product with constant weights and a Fusion.
#include <algorithm>

#include "base/arithmetic.h"
#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"
#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "ops/linear/gemm_plan.h"
#include "ops/linear/layer.h"
#include "ops/linear/packing.h"

namespace bitfold {
namespace {

[[noreturn]] void reject_factors(const Site& site) {
  bad_input("cannot multiply {} by {}", dims_text(site.dims(0)), dims_text(site.dims(1)));
}

std::vector<ValueType> infer_gemm(const Site& site) {
  expect_all_float(site);
  const Dims& a = site.dims(0);
  const Dims& b = site.dims(1);
  const size_t a_rows = site.node.get<int64_t>("transA", 0) != 0 ? 1 : 0;
  const size_t b_rows = site.node.get<int64_t>("transB", 0) != 0 ? 1 : 0;
  if (a.size() != 2 || b.size() != 2 || conflict(a[1 - a_rows], b[b_rows])) reject_factors(site);
  const Dims product{a[a_rows], b[1 - b_rows]};
  if (site.has(2)) {
    const Dims sum = broadcast_dims(product, site.dims(2));
    if (sum.size() != 2 || conflict(sum[0], product[0]) || conflict(sum[1], product[1])) {
      bad_input("cannot add {} to a product of {}", dims_text(site.dims(2)), dims_text(product));
    }
  }
  return {{DType::kFloat32, product}};
}

/// A stack of matrices. A vector is one row on the left, and one column on the right.
struct MatrixStack {
  Dims stack;
  Dim rows;
  Dim columns;

  static MatrixStack of(const Dims& dims, bool on_left) {
    if (dims.size() == 1)
      return on_left ? MatrixStack{{}, 1, dims[0]} : MatrixStack{{}, dims[0], 1};
    return {{dims.begin(), dims.end() - 2}, dims[dims.size() - 2], dims.back()};
  }
};

std::vector<ValueType> infer_matmul(const Site& site) {
  expect_all_float(site);
  if (site.dims(0).empty() || site.dims(1).empty()) reject_factors(site);
  const MatrixStack a = MatrixStack::of(site.dims(0), true);
  const MatrixStack b = MatrixStack::of(site.dims(1), false);
  if (conflict(a.columns, b.rows)) reject_factors(site);
  Dims product = broadcast_dims(a.stack, b.stack);
  if (site.dims(0).size() > 1) product.push_back(a.rows);
  if (site.dims(1).size() > 1) product.push_back(b.columns);
  return {{DType::kFloat32, product}};
}

/// For each matrix of the stack `all`, which one of `part` is broadcast to it.
std::vector<int64_t> broadcast_sources(const Dims& part, const Dims& all) {
  std::vector<int64_t> sources{0};
  const size_t missing = all.size() - part.size();
  for (size_t axis = 0; axis < all.size(); ++axis) {
    const int64_t size = axis < missing ? 1 : part[axis - missing].value();
    std::vector<int64_t> longer;
    for (const int64_t source : sources) {
      for (int64_t i = 0; i < all[axis].value(); ++i) longer.push_back(source * size + i % size);
    }
    sources = std::move(longer);
  }
  return sources;
}

/// Both factors change from call to call, so the right one is packed each time.
Step bind_matmul(const Binding& binding) {
  const MatrixStack a = MatrixStack::of(binding.dims(0), true);
  const MatrixStack b = MatrixStack::of(binding.dims(1), false);
  const int64_t rows = a.rows.value();
  const int64_t depth = a.columns.value();
  const int64_t columns = b.columns.value();
  if (depth == 0) {
    return {.run = [count = element_count(binding.output_shape())](const Call& call) {
      std::fill_n(call.output<float>(), count, 0.0F);
    }};
  }
  const Dims stack = broadcast_dims(a.stack, b.stack);
  const std::vector<int64_t> lefts = broadcast_sources(a.stack, stack);
  const std::vector<int64_t> rights = broadcast_sources(b.stack, stack);
  const KernelSet* kernels = &binding.kernels;
  const LayerShape shape = LayerShape::of_product(rows, depth, columns);
  const PanelLayout layout(shape, kernels->float_gemm);
  const GemmPlan plan(shape, layout, *kernels, 0, 0, binding.threads);
  const Tensor no_bias = Tensor::zeros(DType::kFloat32, {layout.padded_columns()});
  const int64_t packed_bytes = round_up(layout.bytes(), 64);
  const int64_t packing_bytes = packing_scratch_bytes(layout);

  const auto run = [=](const Call& call) {
    std::byte* work = call.scratch + packed_bytes;
    for (size_t i = 0; i < lefts.size(); ++i) {
      if (i == 0 || rights[i] != rights[i - 1]) {
        const float* right = call.input<float>(1) + rights[i] * depth * columns;
        call.pool.for_each(layout.panels(), [&](int64_t index, int thread) {
          const PanelLayout::Panel panel = layout.panel(index);
          pack_panel(shape, layout, panel.columns,
                     {reinterpret_cast<const std::byte*>(right + panel.first_output), 1, columns},
                     *kernels, call.scratch + panel.offset_bytes, work + thread * packing_bytes);
        });
      }
      plan.run(call.input<float>(0) + lefts[i] * rows * depth, Panels(call.scratch),
               {.bias = no_bias.data(), .output = call.output<float>() + i * rows * columns}, work,
               call.pool);
    }
  };
  return {.run = run,
          .kernel = plan.name(),
          .scratch_bytes =
              packed_bytes + std::max(binding.threads * packing_bytes, plan.scratch_bytes()),
          .macs = shape.macs() * std::ssize(lefts)};
}

int64_t outputs_axis_of(const Node& linear) {
  return linear.get<int64_t>("transB", 0) == 0 ? 1 : 0;
}

std::vector<ValueType> infer_linear(const Site& site) {
  const int64_t outputs_axis = outputs_axis_of(site.node);
  Dims dims = site.dims(kLayerInput);
  if (dims.empty() || conflict(dims.back(), layer_weight_dims(site)[1 - outputs_axis]))
    reject_factors(site);
  dims.back() = layer_weight_dims(site)[outputs_axis];
  return {{Fusion::of(site.node).output_dtype(), dims}};
}

Step bind_linear(const Binding& binding) {
  const Shape output = binding.output_shape();
  const LayerShape shape = LayerShape::of_product(element_count(output) / output.back(),
                                                  binding.shape(kLayerInput).back(), output.back());
  return bind_layer(binding, shape, outputs_axis_of(binding.node));
}

}  // namespace

std::span<const Operator> matmul_operators() {
  static constexpr Operator kOperators[] = {
      {"Gemm", infer_gemm, nullptr},
      {"MatMul", infer_matmul, bind_matmul},
      {"bitfold.Linear", infer_linear, bind_linear},
  };
  return kOperators;
}

}  // namespace bitfold
