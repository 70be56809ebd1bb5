#include "runtime/plan.h"

#include <algorithm>
#include <exception>
#include <unordered_map>

#include "graph/allowance.h"
#include "ops/control_flow.h"
#include "ops/inference.h"
#include "ops/layer_weights.h"
#include "ops/registry.h"
#include "passes/lower.h"
#include "passes/lower/integer_weights.h"
#include "runtime/arena.h"
#include "runtime/strips.h"

namespace bitfold {
namespace {

void check_input(const Port& port, const Tensor& input) {
  const ValueType& type = port.type;
  const Shape& shape = input.shape();
  if (input.dtype() != type.dtype) {
    bad_input("input '{}' must be {}, not {}", port.name, name_of(type.dtype),
              name_of(input.dtype()));
  }
  if (type.dims && !std::equal(shape.begin(), shape.end(), type.dims->begin(), type.dims->end(),
                               std::not_fn(conflict))) {
    bad_input("input '{}' must be {}, not {}", port.name, dims_text(*type.dims), shape_text(shape));
  }
}

StepInfo describe_step(const PlannedStep& planned) {
  const Step& step = planned.step;
  const std::string op = planned.node->op.substr(planned.node->op.rfind('.') + 1);
  const bool moves_codes = planned.inputs[0].type.dtype == DType::kUint8 &&
                           planned.outputs[0].type.dtype == DType::kUint8;
  return {planned.node->label(),           op,        step.kernel.empty() ? op : step.kernel,
          planned.outputs[0].type.shape(), step.macs, step.integer || moves_codes};
}

/// Whether the node is a layer that has all its parameters. It is sure to become a step, so the
/// planner need not wait while its weights are packed.
bool can_bind_later(const Site& site) {
  if (!is_layer(site.node)) return false;
  for (size_t i = kLayerWeights; i < site.inputs.size(); ++i) {
    const bool is_parameter = i != kLayerResidual && i != kLayerRanges;
    if (is_parameter && site.has(i) && site.inputs[i].constant == nullptr) return false;
  }
  return true;
}

class Planner {
 public:
  Planner(const Model& model, std::span<const Slot> slots, ThreadPool& pool)
      : model_(model), listing_(model.listing()), slots_(slots), pool_(pool) {}

  Plan run(size_t start) && {
    for (size_t i = 0; start == 0 && i < model_.inputs().size(); ++i) {
      check_input(model_.inputs()[i], slots_[i].value);
      read(i);
    }
    plan_.end = start;
    try {
      while (plan_.end < listing_.instructions.size()) {
        const std::optional<size_t> next = plan_instruction(plan_.end);
        if (!next) break;
        plan_.end = *next;
      }
    } catch (const Error&) {
      bind_layers();  // The fault of an earlier node comes first.
      throw;
    }
    bind_layers();
    list_outputs();
    join_into_strips(plan_, pool_.threads());
    place_in_arena();
    return std::move(plan_);
  }

 private:
  struct Value {
    Place place;
    Known known = Known::kNo;
  };

  /// A step that has its place in the plan, and waits for bind_layers().
  struct UnboundLayer {
    size_t step;
    std::vector<Operand> operands;
    std::vector<ValueType> types;
    NodeCache* cache;
    std::exception_ptr error;
  };

  static Value constant_value(const Tensor& constant, Known known) {
    return {{Place::Kind::kConstant, 0, &constant, ValueType::of(constant)}, known};
  }

  Value read(size_t slot) {
    if (slot == kNoSlot) return {{}, Known::kAlways};
    if (const Tensor* constant = listing_.constants[slot]) {
      return constant_value(*constant, Known::kAlways);
    }
    if (const auto found = values_.find(slot); found != values_.end()) return found->second;
    const auto& [value, known] = slots_[slot];
    if (known == Known::kNo) {
      plan_.assumptions.push_back({slot, {Tensor::view(value.dtype(), value.shape(), nullptr)}});
      const ValueType type = ValueType::of(value.dtype(), value.shape());
      return values_[slot] = {{Place::Kind::kInput, static_cast<int64_t>(slot), nullptr, type}};
    }
    const Tensor& kept =
        plan_.constants.emplace_back(known == Known::kToPlan ? value.copy() : value);
    plan_.assumptions.push_back({slot, {kept, known}});
    return values_[slot] = constant_value(kept, known);
  }

  void define(size_t slot, const Value& value) {
    if (slot == kNoSlot) return;
    values_[slot] = value;
    defined_.push_back(slot);
  }

  void keep(size_t slot, const Tensor& constant, Known known) {
    define(slot, constant_value(plan_.constants.emplace_back(constant), known));
  }

  /// Returns the next instruction; nothing if this one has to wait for the call.
  std::optional<size_t> plan_instruction(size_t place) {
    using enum Instruction::Kind;
    const Instruction& instruction = listing_.instructions[place];
    const Node& node = model_.graph().nodes[instruction.node];
    if (instruction.kind == kLoopStart || instruction.kind == kLoopEnd) return std::nullopt;
    if (instruction.kind == kNode) {
      return plan_node(instruction, node) ? std::optional(place + 1) : std::nullopt;
    }
    const Tensor* condition = read(instruction.inputs[0]).place.constant;
    if (condition == nullptr) return std::nullopt;
    const bool holds = with_context(node.description(), [&] { return truth_of(*condition); });
    if (instruction.kind != kJoin) {
      return holds == (instruction.kind == kThen) ? place + 1 : instruction.jump;
    }
    const size_t count = instruction.outputs.size();
    for (size_t i = 0; i < count; ++i) {
      Value value = read(instruction.inputs[1 + i + (holds ? 0 : count)]);
      value.known = std::min(value.known, Known::kToPlan);
      define(instruction.outputs[i], value);
    }
    return place + 1;
  }

  bool plan_node(const Instruction& instruction, const Node& node) {
    std::vector<Place> inputs;
    std::vector<Operand> operands;
    Known known = Known::kAlways;
    bool constants_vary = false;
    for (const size_t slot : instruction.inputs) {
      const Value value = read(slot);
      inputs.push_back(value.place);
      operands.push_back({value.place.type, value.place.constant});
      known = std::min(known, value.known);
      constants_vary |= value.known == Known::kToPlan;
    }
    if (node.op == kObserveOp) {
      plan_.steps.push_back({&node, {}, inputs});
      return true;
    }
    // What follows from this plan's shapes must not reach other plans.
    NodeCache own_cache;
    NodeCache& cache = constants_vary ? own_cache : model_.cache(instruction.node);
    const std::vector<ValueType> types = infer_node(node, operands);
    const std::vector<size_t>& outputs = instruction.outputs;
    if (known != Known::kNo) {
      const auto results = cache.get<std::vector<Tensor>>("outputs", [&] {
        if (!allowance_) allowance_.emplace(constant_bytes(model_.graph()));
        allowance_->spend(node, types);
        return evaluate_node(node, operands, types);
      });
      for (size_t i = 0; i < outputs.size(); ++i) keep(outputs[i], results->at(i), known);
      return true;
    }
    const Operator& op = *find_operator(node.op);
    if (op.evaluate != nullptr || !std::ranges::all_of(types, &ValueType::is_concrete))
      return false;
    const auto is_empty = [](const ValueType& type) { return element_count(type.shape()) == 0; };
    if (std::ranges::all_of(types, is_empty)) {
      for (size_t i = 0; i < types.size(); ++i) {
        keep(outputs[i], Tensor(types[i].dtype, types[i].shape()), Known::kToPlan);
      }
    } else if (const auto spelled = constant_from_type(types[0]); spelled && types.size() == 1) {
      keep(outputs[0], *spelled, Known::kToPlan);
    } else if (!constants_vary && can_bind_later({node, operands})) {
      append({&node, {}, std::move(inputs)}, outputs, types);
      unbound_.push_back({plan_.steps.size() - 1, std::move(operands), types, &cache});
    } else {
      try {
        add_step({&node, bind({node, operands}, types, cache), std::move(inputs)}, outputs, types);
      } catch (const ValueNeeded&) {
        return false;
      }
    }
    return true;
  }

  Step bind(const Site& site, std::span<const ValueType> types, NodeCache& cache) const {
    const Binding binding{site, types, model_.kernels(), pool_.threads(), cache};
    return with_context(site.node.description(),
                        [&] { return bind_step(*find_operator(site.node.op), binding); });
  }

  /// Of several errors, it throws that of the first layer, whatever the number of threads.
  void bind_layers() {
    pool_.for_each(std::ssize(unbound_), [&](int64_t index, int) {
      UnboundLayer& layer = unbound_[index];
      PlannedStep& planned = plan_.steps[layer.step];
      try {
        planned.step = bind({*planned.node, layer.operands}, layer.types, *layer.cache);
        planned.layers = {describe_step(planned)};
      } catch (const Error&) {
        layer.error = std::current_exception();
      }
    });
    for (const UnboundLayer& layer : unbound_) {
      if (layer.error) std::rethrow_exception(layer.error);
    }
  }

  void add_step(PlannedStep planned, std::span<const size_t> outputs,
                std::span<const ValueType> types) {
    if (!planned.step.run) {
      Place alias = planned.inputs[0];
      if (alias.constant != nullptr) {
        return keep(outputs[0], alias.constant->reshaped(types[0].shape()), Known::kToPlan);
      }
      alias.type = types[0];
      return define(outputs[0], {alias});
    }
    append(std::move(planned), outputs, types);
  }

  void append(PlannedStep planned, std::span<const size_t> outputs,
              std::span<const ValueType> types) {
    for (size_t i = 0; i < types.size(); ++i) {
      planned.outputs.push_back({Place::Kind::kArena, blocks_++, nullptr, types[i]});
      define(outputs[i], {planned.outputs.back()});
    }
    planned.layers = {describe_step(planned)};
    plan_.steps.push_back(std::move(planned));
  }

  void list_outputs() {
    if (plan_.end == listing_.instructions.size()) {
      for (const size_t slot : listing_.outputs) plan_.outputs.push_back(read(slot).place);
      return;
    }
    for (const size_t slot : defined_) {
      if (listing_.last_reads[slot] < plan_.end) continue;
      plan_.outputs.push_back(values_.at(slot).place);
      plan_.handed_on.emplace_back(slot, values_.at(slot).known);
    }
  }

  void place_in_arena() {
    std::vector<Lifetime> lifetimes(blocks_);
    const auto use = [&](const std::vector<Place>& places, size_t step) {
      for (const Place& place : places) {
        if (place.kind == Place::Kind::kArena) lifetimes[place.index].last_step = step;
      }
    };
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const PlannedStep& step = plan_.steps[i];
      use(step.inputs, i);
      for (const Place& output : step.outputs) lifetimes[output.index] = {output.bytes(), i, i};
      lifetimes.push_back({step.step.scratch_bytes, i, i});
    }
    use(plan_.outputs, plan_.steps.size());

    const ArenaLayout layout = lay_out_arena(lifetimes);
    int64_t scratch = blocks_;
    const auto settle = [&](std::vector<Place>& places) {
      for (Place& place : places) {
        if (place.kind == Place::Kind::kArena) place.index = layout.offsets[place.index];
      }
    };
    for (PlannedStep& step : plan_.steps) {
      settle(step.inputs);
      settle(step.outputs);
      step.scratch_offset = layout.offsets[scratch++];
    }
    settle(plan_.outputs);
    plan_.arena_bytes = layout.bytes;
  }

  const Model& model_;
  const Listing& listing_;
  std::span<const Slot> slots_;
  ThreadPool& pool_;
  Plan plan_;
  std::vector<UnboundLayer> unbound_;
  /// By slot: those that this plan has read or defined, and which it has defined.
  std::unordered_map<size_t, Value> values_;
  std::vector<size_t> defined_;
  int64_t blocks_ = 0;
  std::optional<Allowance> allowance_;
};

}  // namespace

Plan make_plan(const Model& model, size_t start, std::span<const Slot> slots, ThreadPool& pool) {
  return Planner(model, slots, pool).run(start);
}

}  // namespace bitfold
