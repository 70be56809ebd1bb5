#pragma once

#include <span>
#include <vector>

#include "runtime/plan.h"
#include "runtime/session.h"

namespace bitfold {

/// A plan, with addresses for its places.
class Program {
 public:
  explicit Program(Plan plan) : plan_(std::move(plan)) {}

  const Plan& plan() const { return plan_; }

  /// Whether the slots are as the plan assumes.
  bool accepts(std::span<const Slot> slots) const;
  /// Points the steps at the arena and at the slots.
  void prepare(std::byte* arena, std::span<const Slot> slots);
  void run_step(size_t index, ThreadPool& pool, const Observer& observer,
                double* layer_seconds = nullptr) const;
  /// One for each of the plan's.
  std::span<const Tensor> outputs() const { return outputs_; }

 private:
  struct Addresses {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  };

  const void* address_of(const Place& place) const;
  void link(std::byte* arena);

  Plan plan_;
  std::byte* arena_ = nullptr;
  std::vector<Addresses> addresses_;
  /// The addresses that change with each call, and the slot that gives each.
  std::vector<std::pair<const void**, size_t>> slot_readers_;
  std::vector<Tensor> outputs_;
};

}  // namespace bitfold
