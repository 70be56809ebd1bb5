// LayerNormalization and RMSNormalization. Opset 21 lacks the second, so simplify() spells it out
// and lower() brings it back.
#include "ops/layer_norm.h"

#include <array>

#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"

namespace bitfold {
namespace {

int64_t first_normalized_axis(const Site& site) {
  return resolve_axis(site.node.get<int64_t>("axis", -1), std::ssize(site.dims(0)));
}

std::vector<ValueType> infer_row_norm(const Site& site) {
  expect_all_float(site);
  const RowNorm norm = row_norm_of(site.node);
  const Dims& dims = site.dims(0);
  for (size_t input = 1; input < (site.has(2) ? 3 : 2); ++input) {
    const Dims both = broadcast_dims(dims, site.dims(input));
    if (!std::ranges::equal(both, dims, std::not_fn(conflict))) {
      bad_input("'{}' has shape {}, which does not broadcast to the input's {}",
                site.node.input(input), dims_text(site.dims(input)), dims_text(dims));
    }
  }
  Dims reduced = dims;
  std::fill(reduced.begin() + first_normalized_axis(site), reduced.end(), 1);
  std::vector<ValueType> outputs{{DType::kFloat32, dims}};
  if (norm.centered) outputs.resize(3, {DType::kFloat32, reduced});
  return outputs;
}

/// A gain or an offset, as whole rows. One that is not so already is expanded at each call.
class NormParameter {
 public:
  /// Takes room from `scratch_bytes` on.
  NormParameter(const Binding& binding, size_t input, int64_t& scratch_bytes) : input_(input) {
    if (!binding.has(input)) return;
    const Shape x = binding.shape(0);
    Shape own = binding.shape(input);
    const int64_t leading =
        std::ranges::find_if(own, [](int64_t n) { return n != 1; }) - own.begin();
    own.erase(own.begin(), own.begin() + leading);
    const int64_t axis = std::min(first_normalized_axis(binding), std::ssize(x) - std::ssize(own));
    const Shape whole(x.begin() + axis, x.end());
    size_ = element_count(whole);
    if (size_ == element_count(own)) return;
    expansion_ = expansion_loop(own, whole);
    offset_ = std::exchange(scratch_bytes, scratch_bytes + 4 * size_);
  }

  void expand(const Call& call) const {
    if (expansion_) {
      copy_strided(*expansion_, 4, call.inputs[input_], call.scratch + offset_, call.pool);
    }
  }

  /// For the row that starts at this element of the input; null if there is no such parameter.
  const float* row(const Call& call, int64_t element) const {
    if (size_ == 0) return nullptr;
    const void* all = expansion_ ? call.scratch + offset_ : call.inputs[input_];
    return static_cast<const float*>(all) + element % size_;
  }

 private:
  size_t input_;
  int64_t size_ = 0;
  int64_t offset_ = 0;
  std::optional<StridedLoop> expansion_;
};

Step bind_row_norm(const Binding& binding) {
  const int64_t rows = around_axis(binding.shape(0), first_normalized_axis(binding)).outer;
  const int64_t size = element_count(binding.shape(0)) / rows;
  int64_t scratch_bytes = 0;
  const NormParameter gain(binding, 1, scratch_bytes);
  const NormParameter offset(binding, 2, scratch_bytes);
  const auto run = [=, kernel = binding.kernels.rows.normalize,
                    plain = row_norm_of(binding.node)](const Call& call) {
    gain.expand(call);
    offset.expand(call);
    const int64_t grain = ceil_div(kTaskElements, std::max<int64_t>(size, 1));
    call.pool.for_ranges(rows, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = row * size;
        const RowNorm norm{plain.centered, plain.epsilon, gain.row(call, at), offset.row(call, at)};
        const RowMoments moments =
            kernel(norm, call.input<float>(0) + at, call.output<float>() + at, size);
        if (call.outputs.size() > 1) call.output<float>(1)[row] = moments.mean;
        if (call.outputs.size() > 2) call.output<float>(2)[row] = moments.inverse_deviation;
      }
    });
  };
  return {.run = run, .scratch_bytes = scratch_bytes};
}

}  // namespace

bool is_row_norm(const Node& node) {
  return node.op == "LayerNormalization" || node.op == "RMSNormalization";
}

RowNorm row_norm_of(const Node& node) {
  return {node.op == "LayerNormalization", node.get<float>("epsilon", 1e-5F)};
}

std::span<const Operator> layer_norm_operators() {
  static constexpr std::array kOperators{
      Operator{"LayerNormalization", infer_row_norm, bind_row_norm},
      Operator{"RMSNormalization", infer_row_norm, bind_row_norm},
  };
  return kOperators;
}

}  // namespace bitfold
