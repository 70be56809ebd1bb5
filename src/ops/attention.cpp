#include "ops/attention.h"

#include <numeric>

#include "graph/own_format.h"
#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"

namespace bitfold {
namespace {

template <class T>
std::vector<T> in_order_of(const Shape& perm, const std::vector<T>& values) {
  std::vector<T> ordered;
  for (const int64_t axis : perm) ordered.push_back(values[axis]);
  return ordered;
}

Shape attention_perm(const Node& node, std::string_view attribute, size_t rank) {
  Shape perm = node.get<Shape>(attribute, first_axes(static_cast<int64_t>(rank)));
  if (perm.size() != rank) bad_input("it takes {} axes, not {}", perm.size(), rank);
  return perm;
}

Dims attended_dims(const Dims& q, const Dims& k, const Dims& v, const Dims& bias) {
  const auto rows = [](const Dims& dims) { return dims[dims.size() - 2]; };
  const auto stack = [](const Dims& dims) { return Dims(dims.begin(), dims.end() - 2); };
  if (std::min({q.size(), k.size(), v.size()}) < 2 || conflict(q.back(), k.back()) ||
      conflict(rows(k), rows(v))) {
    bad_input("queries of {}, keys of {} and values of {} do not fit together", dims_text(q),
              dims_text(k), dims_text(v));
  }
  Dims dims = broadcast_dims(broadcast_dims(stack(q), stack(k)), stack(v));
  dims.insert(dims.end(), {rows(q), rows(k)});
  if (!std::ranges::equal(broadcast_dims(dims, bias), dims, std::not_fn(conflict))) {
    bad_input("a mask of {} does not fit scores of {}", dims_text(bias), dims_text(dims));
  }
  dims.back() = v.back();
  return dims;
}

std::vector<ValueType> infer_fused_attention(const Site& site) {
  const auto operand = [&](size_t i) {
    return in_order_of(attention_perm(site.node, kOperandPerms[i], site.dims(i).size()),
                       site.dims(i));
  };
  const Dims dims = attended_dims(operand(0), operand(1), operand(2),
                                  site.has(kAttentionBias) ? site.dims(kAttentionBias) : Dims{});
  return {
      {DType::kFloat32, in_order_of(attention_perm(site.node, kResultPerm, dims.size()), dims)}};
}

std::vector<ValueType> infer_int8_attention(const Site& site) {
  expect_all_float(site);
  if (site.constant(4).rank() != 0) bad_input("its scale must be a scalar");
  Dims keys = site.dims(1);
  if (keys.size() > 1) std::swap(keys.back(), keys[keys.size() - 2]);
  return {{DType::kFloat32,
           attended_dims(site.dims(0), keys, site.dims(2), site.dims(kAttentionBias))}};
}

/// Where the matrix of each head lies in an array.
class HeadMatrices {
 public:
  /// `perm` brings the array to a shape that broadcasts to `stack` and then two more axes.
  HeadMatrices(const Shape& shape, const Shape& perm, Shape stack) : stack_(std::move(stack)) {
    Shape strides = dense_strides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
    strides_ = in_order_of(perm, strides);
    strides_.insert(strides_.begin(), stack_.size() + 2 - shape.size(), 0);
  }

  template <class T>
  StridedRows<T> rows(T* data, int64_t head, int64_t first_row = 0) const {
    if (data == nullptr) return {};
    for (size_t axis = stack_.size(); axis-- > 0; head /= stack_[axis]) {
      data += head % stack_[axis] * strides_[axis];
    }
    return {data + first_row * strides_[stack_.size()], strides_[stack_.size()]};
  }

 private:
  Shape stack_;
  Shape strides_;
};

/// Each part of a head packs its keys and values again, so heads are cut only to even out threads.
int64_t queries_per_task(int64_t heads, int64_t queries, int threads) {
  constexpr int64_t kLeastQueries = 48;
  const int64_t parts = heads >= int64_t{4} * threads ? 1 : threads / std::gcd(heads, threads);
  return round_up(std::max(ceil_div(queries, parts), kLeastQueries), kTileRows);
}

Step bind_attention(const Binding& binding) {
  constexpr int64_t kLongestIntegerSum = INT32_MAX / (255 * 127);
  const Node& node = binding.node;
  const auto perm = [&](size_t i) {
    return attention_perm(node, kOperandPerms[i], binding.shape(i).size());
  };
  const Shape result_order =
      inverse_permutation(attention_perm(node, kResultPerm, binding.output_shape().size()));
  const Shape result = in_order_of(result_order, binding.output_shape());
  const Shape stack(result.begin(), result.end() - 2);
  const Shape keys = in_order_of(perm(1), binding.shape(1));
  const AttentionSizes sizes{keys[keys.size() - 2], keys.back(), result.back()};
  if (sizes.keys == 0 || sizes.depth == 0) bad_input("it has no keys to attend to");
  const int64_t heads = element_count(stack);
  const int64_t queries = result[stack.size()];
  const bool integer = node.get<int64_t>("integer", 0) != 0 &&
                       std::max(sizes.keys, sizes.depth) <= kLongestIntegerSum;
  const AttentionKernel kernel =
      integer ? binding.kernels.int8_attention : binding.kernels.float_attention;
  const int64_t thread_bytes = round_up(kernel.scratch_bytes(sizes), 64);
  const int64_t bias_offset = binding.threads * thread_bytes;

  // The kernel wants a bias for each key.
  const bool has_bias = binding.has(kAttentionBias);
  const Shape given_bias = has_bias ? binding.shape(kAttentionBias) : Shape{};
  Shape bias_shape = given_bias.empty() ? Shape{1} : given_bias;
  std::optional<StridedLoop> expansion;
  if (std::exchange(bias_shape.back(), sizes.keys) != sizes.keys && has_bias) {
    expansion = expansion_loop(given_bias, bias_shape);
  }

  const HeadMatrices q(binding.shape(0), perm(0), stack);
  const HeadMatrices k(binding.shape(1), perm(1), stack);
  const HeadMatrices v(binding.shape(2), perm(2), stack);
  const HeadMatrices y(binding.output_shape(), result_order, stack);
  const HeadMatrices bias(bias_shape, first_axes(std::ssize(bias_shape)), stack);
  const int64_t task_queries = queries_per_task(heads, queries, binding.threads);
  const int64_t parts = ceil_div(queries, task_queries);
  const auto run = [=, scale = node.get<float>("scale")](const Call& call) {
    const float* biases = has_bias ? call.input<float>(kAttentionBias) : nullptr;
    if (expansion) {
      copy_strided(*expansion, 4, biases, call.scratch + bias_offset, call.pool);
      biases = reinterpret_cast<const float*>(call.scratch + bias_offset);
    }
    call.pool.for_each(heads * parts, [&](int64_t task, int thread) {
      const int64_t head = task / parts;
      const int64_t first = task % parts * task_queries;
      kernel.run({.sizes = sizes,
                  .queries = std::min(task_queries, queries - first),
                  .scale = scale,
                  .q = q.rows(call.input<float>(0), head, first),
                  .k = k.rows(call.input<float>(1), head),
                  .v = v.rows(call.input<float>(2), head),
                  .bias = bias.rows(biases, head, first),
                  .output = y.rows(call.output<float>(), head, first),
                  .scratch = call.scratch + thread * thread_bytes});
    });
  };
  return {.run = run,
          .kernel = integer ? "attention int8" : "attention float",
          .scratch_bytes = bias_offset + (expansion ? 4 * expansion->size() : 0),
          .macs = heads * queries * sizes.keys * (sizes.depth + sizes.width),
          .integer = integer};
}

}  // namespace

std::span<const Operator> attention_operators() {
  static constexpr std::array kOperators{
      Operator{kAttentionOp, infer_fused_attention, bind_attention},
      Operator{kInt8AttentionOp, infer_int8_attention, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
