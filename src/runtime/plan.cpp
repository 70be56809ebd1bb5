#include "runtime/plan.h"

#include <algorithm>
#include <unordered_map>

#include "ops/inference.h"
#include "ops/registry.h"
#include "passes/lower.h"
#include "runtime/arena.h"
#include "runtime/strips.h"

namespace bitfold {
namespace {

void check_inputs(const std::vector<Port>& ports, std::span<const Tensor> inputs) {
  if (inputs.size() != ports.size()) {
    bad_input("the model takes {} inputs, not {}", ports.size(), inputs.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const ValueType& type = ports[i].type;
    const Shape& shape = inputs[i].shape();
    if (inputs[i].dtype() != type.dtype) {
      bad_input("input '{}' must be {}, not {}", ports[i].name, name_of(type.dtype),
                name_of(inputs[i].dtype()));
    }
    if (type.dims && !std::equal(shape.begin(), shape.end(), type.dims->begin(), type.dims->end(),
                                 std::not_fn(conflict))) {
      bad_input("input '{}' must be {}, not {}", ports[i].name, dims_text(*type.dims),
                shape_text(shape));
    }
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

class Planner {
 public:
  Planner(const Model& model, int threads) : model_(model), threads_(threads) {}

  Plan run(std::span<const Tensor> inputs) && {
    const Graph& graph = model_.graph();
    for (const auto& [name, constant] : graph.constants) values_[name] = constant_value(constant);
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const ValueType type = ValueType::of(inputs[i].dtype(), inputs[i].shape());
      values_[graph.inputs[i].name] = {{Place::Kind::kInput, i, nullptr, type}, true};
    }
    for (size_t i = 0; i < graph.nodes.size(); ++i) plan_node(graph.nodes[i], model_.cache(i));
    for (const Port& output : graph.outputs) plan_.outputs.push_back(read(output.name));
    join_into_strips(plan_, threads_);
    place_in_arena();
    return std::move(plan_);
  }

 private:
  struct Value {
    Place place;
    bool depends_on_inputs = false;
  };

  static Value constant_value(const Tensor& constant, bool depends_on_inputs = false) {
    return {{Place::Kind::kConstant, 0, &constant, ValueType::of(constant)}, depends_on_inputs};
  }

  Place read(const std::string& name) const {
    return name.empty() ? Place{} : values_.at(name).place;
  }

  void plan_node(const Node& node, NodeCache& shared_cache) {
    std::vector<Operand> operands;
    bool all_constant = true;
    bool constants_vary = false;
    for (const std::string& input : node.inputs) {
      const Value value = input.empty() ? Value{} : values_.at(input);
      operands.push_back({value.place.type, value.place.constant});
      all_constant &= input.empty() || value.place.constant != nullptr;
      constants_vary |= value.place.constant != nullptr && value.depends_on_inputs;
    }
    if (node.op == kObserveOp) {
      plan_.steps.push_back({&node, {}, {read(node.inputs[0])}});
      return;
    }
    // What follows from this plan's shapes must not reach other plans.
    NodeCache own_cache;
    NodeCache& cache = constants_vary ? own_cache : shared_cache;
    const std::vector<ValueType> types = infer_node(node, operands);
    if (!std::all_of(types.begin(), types.end(), std::mem_fn(&ValueType::is_concrete))) {
      bad_input("{}: shapes that depend on the data are not supported", node.description());
    }
    const auto is_empty = [](const ValueType& type) { return element_count(type.shape()) == 0; };
    if (all_constant) {
      const auto results = cache.get<std::vector<Tensor>>(
          "outputs", [&] { return evaluate_node(node, operands, types); });
      for (size_t i = 0; i < results->size(); ++i)
        keep(node.outputs[i], (*results)[i], constants_vary);
    } else if (std::all_of(types.begin(), types.end(), is_empty)) {
      for (size_t i = 0; i < types.size(); ++i) {
        keep(node.outputs[i], Tensor(types[i].dtype, types[i].shape()), true);
      }
    } else if (const auto known = constant_from_type(types[0]); known && types.size() == 1) {
      keep(node.outputs[0], *known, true);
    } else {
      const Binding binding{{node, operands}, types, model_.kernels(), threads_, cache};
      add_step(node, types, with_context(node.description(), [&] {
                 return find_operator(node.op)->bind(binding);
               }));
    }
  }

  void keep(const std::string& name, const Tensor& constant, bool depends_on_inputs) {
    values_[name] = constant_value(plan_.constants.emplace_back(constant), depends_on_inputs);
  }

  void add_step(const Node& node, std::span<const ValueType> types, Step step) {
    if (!step.run) {
      Value alias = values_.at(node.inputs[0]);
      alias.place.type = types[0];
      values_[node.outputs[0]] = alias;
      return;
    }
    PlannedStep planned{&node, std::move(step)};
    for (const std::string& input : node.inputs) planned.inputs.push_back(read(input));
    for (size_t i = 0; i < types.size(); ++i) {
      planned.outputs.push_back({Place::Kind::kArena, blocks_++, nullptr, types[i]});
      values_[node.outputs[i]] = {planned.outputs.back(), true};
    }
    planned.layers = {describe_step(planned)};
    plan_.steps.push_back(std::move(planned));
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
  int threads_;
  Plan plan_;
  std::unordered_map<std::string_view, Value> values_;
  int64_t blocks_ = 0;
};

}  // namespace

Plan make_plan(const Model& model, std::span<const Tensor> inputs, int threads) {
  check_inputs(model.inputs(), inputs);
  return Planner(model, threads).run(inputs);
}

}  // namespace bitfold
