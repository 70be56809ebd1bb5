// GatherND, GatherElements, ScatterND and ScatterElements. All four turn their indices into runs of
// the data, and then read or write those. Constant indices are turned only once.
#include <array>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/wide.h"

namespace bitfold {
namespace {

struct ElementRun {
  int64_t offset;
  int64_t count;
};

/// What indices mean. Each entry is a tuple that adds to the offset which `entries` gives it.
struct Addressing {
  StridedLoop entries;
  /// The data's axes that a tuple indexes; `a_stride` is their stride.
  std::vector<StridedLoop::Axis> tuple;
  /// The elements that an entry stands for.
  int64_t slice;
  bool is_int64;

  /// Writes at most one run for each entry, since neighbours are joined, and returns how many.
  int64_t locate(const void* indices, ElementRun* runs) const {
    int64_t count = 0;
    int64_t next = 0;
    entries.walk(0, entries.size(), [&](StridedLoop::Offsets at, int64_t, int64_t size) {
      for (int64_t i = 0; i < size; ++i) {
        int64_t offset = at.a + i * entries.inner().a_stride;
        for (const StridedLoop::Axis& axis : tuple) {
          const int64_t index = is_int64 ? static_cast<const int64_t*>(indices)[next]
                                         : static_cast<const int32_t*>(indices)[next];
          offset += resolve_index(index, axis.size) * axis.a_stride;
          ++next;
        }
        if (count > 0 && runs[count - 1].offset + runs[count - 1].count == offset) {
          runs[count - 1].count += slice;
        } else {
          runs[count++] = {offset, slice};
        }
      }
    });
    return count;
  }
};

bool takes_tuples(const Site& site) {
  return site.node.op.ends_with("ND");
}

int64_t indexed_axis(const Site& site) {
  return resolve_axis(site.node.get<int64_t>("axis", 0), std::ssize(site.dims(0)));
}

Addressing addressing_of(const Binding& binding) {
  const Shape data = binding.shape(0);
  Shape strides = dense_strides(data);
  Shape entries = binding.shape(1);
  const bool has_tuples = takes_tuples(binding);
  const int64_t first =
      has_tuples ? binding.node.get<int64_t>("batch_dims", 0) : indexed_axis(binding);
  const int64_t end = first + (has_tuples ? entries.back() : 1);
  std::vector<StridedLoop::Axis> tuple;
  for (int64_t axis = first; axis < end; ++axis) tuple.push_back({data[axis], strides[axis], 0});
  int64_t slice = 1;
  if (has_tuples) {
    slice = element_count(std::span(data).subspan(end));
    entries.pop_back();
    strides.resize(first);
    strides.resize(entries.size(), 0);
  } else {
    strides[first] = 0;
  }
  return {{entries, strides, Shape(entries.size(), 0)},
          tuple,
          slice,
          binding.dtype(1) == DType::kInt64};
}

using UseRuns = std::function<void(const Call& call, std::span<const ElementRun> runs)>;

Step step_over_runs(const Binding& binding, const UseRuns& use) {
  const Addressing addressing = addressing_of(binding);
  const int64_t most = addressing.entries.size();
  if (const Tensor* indices = binding.inputs[1].constant) {
    std::vector<ElementRun> runs(most);
    runs.resize(addressing.locate(indices->data(), runs.data()));
    return {[use, runs](const Call& call) { use(call, runs); }};
  }
  const auto run = [=](const Call& call) {
    auto* runs = reinterpret_cast<ElementRun*>(call.scratch);
    use(call, {runs, runs + addressing.locate(call.inputs[1], runs)});
  };
  return {.run = run, .scratch_bytes = most * int64_t{sizeof(ElementRun)}};
}

/// The shape of what the indices pick from the data; absent if the length of a tuple is unknown.
std::optional<Dims> picked_dims(const Site& site) {
  expect_indices(site, 1);
  const Dims& data = site.dims(0);
  const Dims& indices = site.dims(1);
  const auto expect = [&](bool holds) {
    if (!holds) bad_input("indices {} do not fit data {}", dims_text(indices), dims_text(data));
  };
  if (!takes_tuples(site)) {
    expect(indices.size() == data.size());
    const int64_t axis = indexed_axis(site);
    for (int64_t i = 0; i < std::ssize(data); ++i) {
      expect(i == axis || !indices[i].is_number() || !data[i].is_number() ||
             indices[i].value() <= data[i].value());
    }
    return indices;
  }
  const auto batch = site.node.get<int64_t>("batch_dims", 0);
  expect(batch >= 0 && batch < std::ssize(indices) && batch <= std::ssize(data));
  for (int64_t i = 0; i < batch; ++i) expect(!conflict(indices[i], data[i]));
  if (!indices.back().is_number()) return std::nullopt;
  const int64_t end = batch + indices.back().value();
  expect(end <= std::ssize(data));
  Dims dims(indices.begin(), indices.end() - 1);
  dims.insert(dims.end(), data.begin() + end, data.end());
  return dims;
}

std::vector<ValueType> infer_picking(const Site& site) {
  return {{site.dtype(0), picked_dims(site)}};
}

Step bind_picking(const Binding& binding) {
  const int bytes = addressable_bytes(binding.dtype(0));
  return step_over_runs(binding, [=](const Call& call, std::span<const ElementRun> runs) {
    auto* y = call.output<std::byte>();
    for (const ElementRun& run : runs) {
      copy_bytes(y, call.input<std::byte>(0) + run.offset * bytes, run.count * bytes);
      y += run.count * bytes;
    }
  });
}

std::vector<ValueType> infer_scatter(const Site& site) {
  expect_type_of_first(site, 2);
  const Dims& updates = site.dims(2);
  const std::optional<Dims> picked = picked_dims(site);
  if (picked && conflict(product_of(*picked), product_of(updates))) {
    bad_input("the indices pick {} values, but the updates are {}", dims_text(*picked),
              dims_text(updates));
  }
  return {{site.dtype(0), site.dims(0)}};
}

/// Empty if updates replace what was there.
PairRun scatter_reduction(const Binding& binding) {
  const auto name = binding.node.get<std::string>("reduction", "none");
  const auto run = [&](BinaryOp op) {
    return arithmetic_run(binding.kernels, op, binding.dtype(0));
  };
  if (name == "none") return {};
  if (name == "add") return run(BinaryOp::kAdd);
  if (name == "mul") return run(BinaryOp::kMul);
  if (name == "min") return run(BinaryOp::kMin);
  if (name == "max") return run(BinaryOp::kMax);
  bad_input("reduction '{}' is not none, add, mul, min or max", name);
}

Step bind_scatter(const Binding& binding) {
  const int bytes = addressable_bytes(binding.dtype(0));
  const int64_t total = byte_count(binding.dtype(0), binding.shape(0));
  const PairRun reduce = scatter_reduction(binding);
  return step_over_runs(binding, [=](const Call& call, std::span<const ElementRun> runs) {
    std::memcpy(call.outputs[0], call.inputs[0], total);
    const auto* updates = call.input<std::byte>(2);
    for (const ElementRun& run : runs) {
      std::byte* y = call.output<std::byte>() + run.offset * bytes;
      reduce ? reduce({y}, {updates}, y, run.count) : copy_bytes(y, updates, run.count * bytes);
      updates += run.count * bytes;
    }
  });
}

}  // namespace

std::span<const Operator> scatter_operators() {
  static constexpr std::array kOperators{
      Operator{"GatherND", infer_picking, bind_picking},
      Operator{"GatherElements", infer_picking, bind_picking},
      Operator{"ScatterND", infer_scatter, bind_scatter},
      Operator{"ScatterElements", infer_scatter, bind_scatter},
      Operator{"Scatter", infer_scatter, nullptr},
  };
  return kOperators;
}

}  // namespace bitfold
