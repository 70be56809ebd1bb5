// An operator is two functions. `infer` gives the types of a node's outputs, whether sizes are
// numbers or symbols, and rejects a malformed node. `bind` sees concrete shapes, does all that can
// be done ahead of time, and returns the step that the executor calls.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "graph/graph.h"
#include "kernels/kernel_set.h"

namespace bitfold {

/// An input of a node. One that is left out has an undefined element type.
struct Operand {
  ValueType type;
  /// The value, if it is known ahead of time. It outlives every step that is bound to it.
  const Tensor* constant = nullptr;
};

/// Thrown for an input whose value is not yet known. The runtime then binds the node at each call.
struct ValueNeeded : Error {
  using Error::Error;
};

/// A node with what is known of its inputs. Every input that is present has a known rank.
struct Site {
  const Node& node;
  std::span<const Operand> inputs;

  bool has(size_t index) const {
    return index < inputs.size() && inputs[index].type.dtype != DType::kUndefined;
  }
  /// Each of these rejects an input that is left out.
  const ValueType& type(size_t index) const;
  DType dtype(size_t index) const { return type(index).dtype; }
  const Dims& dims(size_t index) const { return *type(index).dims; }
  /// Also throws ValueNeeded for an input that is computed at run time.
  const Tensor& constant(size_t index) const;
};

/// What a node derives from its constants, such as packed weights. All of a model's plans share it.
class NodeCache {
 public:
  /// The value under `key`, from `make()` the first time.
  template <class T, class Make>
  std::shared_ptr<const T> get(const std::string& key, const Make& make) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const void>& entry = entries_[key];
    if (!entry) entry = std::make_shared<const T>(make());
    return std::static_pointer_cast<const T>(entry);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const void>> entries_;
};

/// A site whose inputs and outputs are all concrete, and at least one output is not empty.
struct Binding : Site {
  std::span<const ValueType> outputs;
  const KernelSet& kernels;
  int threads;
  NodeCache& cache;

  Shape shape(size_t input) const { return type(input).shape(); }
  Shape output_shape(size_t output = 0) const { return outputs[output].shape(); }
};

/// The memory and threads of one call of a step. Outputs overlap neither inputs nor each other.
struct Call {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  /// Step::scratch_bytes of it, 64-byte aligned.
  std::byte* scratch;
  ThreadPool& pool;
  /// If not null, a step made of several layers adds the time of each here.
  double* layer_seconds = nullptr;

  template <class T>
  const T* input(size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(size_t index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

struct Step;

/// How a step on channels-last images can compute some rows of one image by themselves.
struct RowSlicing {
  int64_t images;
  WindowAxis y;
  /// An input that is laid out as the output is, if there is one.
  std::optional<size_t> residual;
  /// Estimates for the planner: one core's time for the whole step, and the weights that it reads.
  double cycles;
  int64_t weight_bytes;
  /// The step, for one thread, of one image that has these rows.
  std::function<Step(const WindowAxis& y)> slice;
};

struct Step {
  /// Allocates nothing. If empty, output 0 is the very bytes of input 0, as for Reshape.
  std::function<void(const Call&)> run;
  /// What `bench` and `inspect` show, such as "conv int8 6x64"; if empty, the operator's name.
  std::string kernel;
  int64_t scratch_bytes = 0;
  int64_t macs = 0;
  /// Whether it computes on quantized values.
  bool integer = false;
  std::optional<RowSlicing> slicing;
};

struct Operator {
  std::string_view name;
  std::vector<ValueType> (*infer)(const Site& site);
  /// Null for an operator that passes/ always rewrites into others, or that has `evaluate`.
  Step (*bind)(const Binding& binding);
  /// For an operator whose sizes only the work itself reveals, such as NonZero. Its `infer` leaves
  /// them unknown. Every input comes as a constant.
  std::vector<Tensor> (*evaluate)(const Site& site) = nullptr;
};

}  // namespace bitfold
