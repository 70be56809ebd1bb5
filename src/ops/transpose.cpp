#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

/// `values`, one for each axis of the input, in the order of the output's axes.
template <class T>
std::vector<T> transposed(const Node& node, const std::vector<T>& values) {
  if (!node.has("perm")) return {values.rbegin(), values.rend()};
  const auto& order = node.get<std::vector<int64_t>>("perm");
  if (order.size() != values.size()) {
    bad_input("'perm' is {}, but the input has rank {}", shape_text(order), values.size());
  }
  std::vector<T> result;
  for (const int64_t axis : resolve_axes(order, std::ssize(values))) result.push_back(values[axis]);
  return result;
}

std::vector<ValueType> infer_transpose(const Site& site) {
  return {{site.dtype(0), transposed(site.node, site.dims(0))}};
}

/// A stack of matrices for the kernel: `rows` is contiguous in the output, `columns` in the input.
Step matrix_transpose_step(const Binding& binding, const StridedLoop& stack, StridedLoop::Axis rows,
                           StridedLoop::Axis columns) {
  // Tasks are whole cache lines wide, and take all of a short side, such as an image's channels.
  constexpr int64_t kLine = 64;
  const auto span_across = [](int64_t other) {
    return round_up(ceil_div(kTaskElements, other), kLine);
  };
  const int64_t task_rows = std::min(rows.size, span_across(std::min(columns.size, 2 * kLine)));
  const int64_t task_columns = std::min(columns.size, span_across(task_rows));
  const int64_t column_tasks = ceil_div(columns.size, task_columns);
  const int64_t tasks = ceil_div(rows.size, task_rows) * column_tasks;
  const int bytes = addressable_bytes(binding.dtype(0));
  return {[=, kernel = binding.kernels.elementwise.transpose](const Call& call) {
    call.pool.for_each(stack.size() * tasks, [&](int64_t task, int /*thread*/) {
      const StridedLoop::Offsets at = stack.offsets(task / tasks);
      const int64_t row = task % tasks / column_tasks * task_rows;
      const int64_t column = task % column_tasks * task_columns;
      kernel(bytes, call.input<std::byte>(0) + (at.a + row * rows.a_stride + column) * bytes,
             rows.a_stride,
             call.output<std::byte>() + (at.b + column * columns.b_stride + row) * bytes,
             columns.b_stride, std::min(task_rows, rows.size - row),
             std::min(task_columns, columns.size - column));
    });
  }};
}

Step bind_transpose(const Binding& binding) {
  constexpr int64_t kLeastMatrix = 64;
  const Shape shape = binding.output_shape();
  const StridedLoop loop(shape, transposed(binding.node, dense_strides(binding.shape(0))),
                         dense_strides(shape));
  if (loop.axes().size() == 1) return {};  // Only axes of size 1 move.

  std::vector<StridedLoop::Axis> stack(loop.axes().begin(), loop.axes().end() - 1);
  const auto contiguous =
      std::find_if(stack.begin(), stack.end(), [](const auto& axis) { return axis.a_stride == 1; });
  if (contiguous != stack.end() && contiguous->size * loop.inner().size >= kLeastMatrix) {
    const StridedLoop::Axis columns = *contiguous;
    stack.erase(contiguous);
    return matrix_transpose_step(binding, StridedLoop(stack), loop.inner(), columns);
  }
  return {[loop, bytes = addressable_bytes(binding.dtype(0))](const Call& call) {
    copy_strided(loop, bytes, call.inputs[0], call.outputs[0], call.pool);
  }};
}

}  // namespace

std::span<const Operator> transpose_operators() {
  static constexpr std::array kOperators{Operator{"Transpose", infer_transpose, bind_transpose}};
  return kOperators;
}

}  // namespace bitfold
