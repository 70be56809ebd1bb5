#include "runtime/program.h"

#include <algorithm>

#include "passes/lower.h"

namespace bitfold {

bool Program::accepts(std::span<const Slot> slots) const {
  return std::ranges::all_of(plan_.assumptions, [&](const Assumption& assumption) {
    const auto& [value, known] = slots[assumption.slot];
    const Tensor& assumed = assumption.content.value;
    if (known != assumption.content.known || value.dtype() != assumed.dtype() ||
        value.shape() != assumed.shape()) {
      return false;
    }
    return known != Known::kToPlan ||
           std::equal(value.data(), value.data() + value.bytes(), assumed.data());
  });
}

void Program::prepare(std::byte* arena, std::span<const Slot> slots) {
  if (arena != arena_) link(arena);
  for (const auto& [address, slot] : slot_readers_) *address = slots[slot].value.data();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Place& place = plan_.outputs[i];
    if (place.kind != Place::Kind::kInput) continue;
    std::copy_n(slots[place.index].value.data(), outputs_[i].bytes(), outputs_[i].data());
  }
}

void Program::run_step(size_t index, ThreadPool& pool, const Observer& observer,
                       double* layer_seconds) const {
  const PlannedStep& planned = plan_.steps[index];
  const Addresses& at = addresses_[index];
  if (planned.step.run) {
    try {
      planned.step.run(
          {at.inputs, at.outputs, arena_ + planned.scratch_offset, pool, layer_seconds});
    } catch (Error& error) {
      error.add_context(planned.node->description());
      throw;
    }
  } else if (observer) {
    const ValueType& type = planned.inputs[0].type;
    observer({static_cast<size_t>(planned.node->get<int64_t>("index")),
              Tensor::view(type.dtype, type.shape(), at.inputs[0]),
              planned.node->get<int64_t>(kFollowsChannels) != 0});
  }
}

const void* Program::address_of(const Place& place) const {
  if (place.kind == Place::Kind::kArena) return arena_ + place.index;
  return place.kind == Place::Kind::kConstant ? place.constant->data() : nullptr;
}

void Program::link(std::byte* arena) {
  arena_ = arena;
  addresses_.assign(plan_.steps.size(), {});
  slot_readers_.clear();
  for (size_t i = 0; i < plan_.steps.size(); ++i) {
    Addresses& at = addresses_[i];
    at.inputs.reserve(plan_.steps[i].inputs.size());  // slot_readers_ points into it.
    for (const Place& place : plan_.steps[i].inputs) {
      const void*& address = at.inputs.emplace_back(address_of(place));
      if (place.kind == Place::Kind::kInput) slot_readers_.emplace_back(&address, place.index);
    }
    for (const Place& place : plan_.steps[i].outputs) at.outputs.push_back(arena + place.index);
  }
  outputs_.clear();
  for (const Place& place : plan_.outputs) {
    const ValueType& type = place.type;
    outputs_.push_back(place.kind == Place::Kind::kConstant ? *place.constant
                       : place.kind == Place::Kind::kInput
                           ? Tensor(type.dtype, type.shape())
                           : Tensor::view(type.dtype, type.shape(), address_of(place)));
  }
}

}  // namespace bitfold
