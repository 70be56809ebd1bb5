#include "runtime/loops.h"

#include <algorithm>

#include "base/limits.h"
#include "ops/control_flow.h"
#include "ops/inference.h"

namespace bitfold {

size_t Loops::start(size_t place) {
  const std::vector<Instruction>& instructions = model_.listing().instructions;
  std::vector<size_t> inputs = instructions[place].inputs;
  inputs.resize(instructions[place].outputs.size(), kNoSlot);
  Loop loop{place, INT64_MAX};
  if (inputs[0] != kNoSlot) {
    const Tensor& count = slots_[inputs[0]].value;
    if (count.size() != 1) bad_input("its number of iterations is {}", shape_text(count.shape()));
    loop.most_iterations = count.to_vector<int64_t>()[0];
  }
  for (size_t i = 2; i < inputs.size(); ++i) loop.carried.push_back(slots_[inputs[i]].value);
  loop.slices.resize(instructions[instructions[place].jump].outputs.size() - loop.carried.size());
  open_.push_back(std::move(loop));
  return go_on(inputs[1] == kNoSlot || truth_of(slots_[inputs[1]].value));
}

// The body's values lie in memory that its next iteration overwrites, so they are copied.
size_t Loops::end(size_t place) {
  const std::span<const size_t> inputs = model_.listing().instructions[place].inputs;
  Loop& loop = open_.back();
  for (size_t i = 0; i < loop.carried.size(); ++i) {
    const Tensor& next = slots_[inputs[2 + i]].value;
    Tensor& value = loop.carried[i];
    if (next.dtype() != value.dtype() ||
        (next.rank() != value.rank() && !may_gain_axes(value.dtype(), value.rank()))) {
      bad_input("a value that it carries changes from {} {} to {} {}", name_of(value.dtype()),
                shape_text(value.shape()), name_of(next.dtype()), shape_text(next.shape()));
    }
    value = next.copy();
  }
  for (size_t i = 0; i < loop.slices.size(); ++i) {
    loop.slices[i].push_back(slots_[inputs[2 + loop.carried.size() + i]].value.copy());
  }
  ++loop.iteration;
  return go_on(truth_of(slots_[inputs[1]].value));
}

size_t Loops::go_on(bool condition) {
  const Loop& loop = open_.back();
  const Instruction& start = model_.listing().instructions[loop.start];
  if (condition && loop.iteration < loop.most_iterations) {
    if (++iterations_ > kMostIterations) {
      bad_input("the model's loops take more than {} iterations in one call", kMostIterations);
    }
    slots_[start.outputs[0]] = {Tensor::scalar(loop.iteration)};
    slots_[start.outputs[1]] = {Tensor::scalar(true)};
    for (size_t i = 0; i < loop.carried.size(); ++i)
      slots_[start.outputs[2 + i]] = {loop.carried[i]};
    return loop.start + 1;
  }
  const Instruction& end = model_.listing().instructions[start.jump];
  const size_t carried = loop.carried.size();
  for (size_t i = 0; i < end.outputs.size(); ++i) {
    const std::string& name = model_.graph().nodes[end.node].outputs[i];
    slots_[end.outputs[i]] = {i < carried ? loop.carried[i]
                                          : stack(loop.slices[i - carried], name)};
  }
  open_.pop_back();
  return start.jump + 1;
}

Tensor Loops::stack(std::span<const Tensor> slices, const std::string& name) const {
  if (slices.empty()) {
    const ValueType type = infer_types(model_.graph()).at(name);
    Shape shape;
    for (const Dim& dim : type.dims.value_or(Dims(1)))
      shape.push_back(dim.is_number() ? dim.value() : 0);
    return {type.dtype != DType::kUndefined ? type.dtype : DType::kFloat32, shape};
  }
  Shape shape = slices[0].shape();
  shape.insert(shape.begin(), std::ssize(slices));
  Tensor stacked(slices[0].dtype(), shape);
  std::byte* next = stacked.data();
  for (const Tensor& slice : slices) {
    if (slice.shape() != slices[0].shape() || slice.dtype() != stacked.dtype()) {
      bad_input("the slices of '{}' change from {} to {}", name, shape_text(slices[0].shape()),
                shape_text(slice.shape()));
    }
    next = std::copy_n(slice.data(), slice.bytes(), next);
  }
  return stacked;
}

}  // namespace bitfold
