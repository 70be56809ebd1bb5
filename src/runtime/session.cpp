#include "runtime/session.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>
#include <numeric>

#include "base/platform.h"
#include "ops/inference.h"
#include "runtime/loops.h"
#include "runtime/program.h"

namespace bitfold {
namespace {

/// Enough for a few batch sizes or sequence lengths in turn.
constexpr size_t kCachedPlans = 16;

/// The programs that start at one instruction. All work in one arena.
struct Stage {
  /// The most recently used first.
  std::list<Program> programs;
  std::shared_ptr<std::byte> arena;
  int64_t arena_bytes = -1;

  bool holds(const Tensor& tensor) const {
    return arena && std::greater_equal<>()(tensor.data(), arena.get()) &&
           std::less<>()(tensor.data(), arena.get() + arena_bytes);
  }
};

/// The steps of one call and their times. Those of a loop's iterations are summed.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  /// Calls `run(shares)`. The layers share its time in the proportions that it leaves there.
  template <class Run>
  void add(const Node& node, const std::vector<StepInfo>& layers, const Run& run) {
    std::vector<double> shares(layers.size(), 1e-12);
    const Clock::time_point start = Clock::now();
    run(shares.data());
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (size_t i = 0; i < layers.size(); ++i) {
      const auto [place, is_new] = places_.emplace(std::pair(&node, i), steps.size());
      if (is_new) {
        steps.push_back(layers[i]);
        seconds.push_back(0);
      } else {
        steps[place->second].macs += layers[i].macs;
      }
      seconds[place->second] += elapsed * shares[i] / total;
    }
  }

  std::vector<StepInfo> steps;
  std::vector<double> seconds;

 private:
  std::map<std::pair<const Node*, size_t>, size_t> places_;
};

}  // namespace

struct Session::State {
  State(Model given, ThreadPool& threads) : model(std::move(given)), pool(threads) {
    for (const Tensor* constant : model.listing().constants) {
      slots.push_back(constant != nullptr ? Slot{*constant, Known::kAlways} : Slot{});
    }
  }

  void take(std::span<const Tensor> inputs) {
    if (inputs.size() != model.inputs().size()) {
      bad_input("the model takes {} inputs, not {}", model.inputs().size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) fill(i, inputs[i], Known::kNo);
  }

  /// Assigns the members one by one, which reuses the memory of the shape.
  void fill(size_t slot, const Tensor& value, Known known) {
    slots[slot].value = value;
    slots[slot].known = known;
  }

  Program& program_at(size_t place) {
    std::list<Program>& programs = stages[place].programs;
    const auto found = std::ranges::find_if(
        programs, [&](const Program& program) { return program.accepts(slots); });
    if (found != programs.end()) {
      programs.splice(programs.begin(), programs, found);
    } else {
      programs.emplace_front(make_plan(model, place, slots, pool));
      if (programs.size() > kCachedPlans) programs.pop_back();
    }
    return programs.front();
  }

  const Program& run_stage(size_t place, const Observer& observer, Profile* profile) {
    Program& program = program_at(place);
    const Plan& plan = program.plan();
    Stage& stage = stages[place];
    if (plan.arena_bytes > stage.arena_bytes) {
      stage.arena = allocate(plan.arena_bytes);
      stage.arena_bytes = plan.arena_bytes;
    }
    program.prepare(stage.arena.get(), slots);
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const auto run = [&](double* shares) { program.run_step(i, pool, observer, shares); };
      profile != nullptr ? profile->add(*plan.steps[i].node, plan.steps[i].layers, run)
                         : run(nullptr);
    }
    return program;
  }

  /// Runs a node whose sizes or parameters came too late for a plan.
  void evaluate(const Instruction& instruction, const Node& node) {
    std::vector<Operand> operands;
    for (const size_t slot : instruction.inputs) {
      const Tensor* value = slot != kNoSlot ? &slots[slot].value : nullptr;
      operands.push_back({value != nullptr ? ValueType::of(*value) : ValueType{}, value});
    }
    const std::vector<Tensor> results = evaluate_node(node, operands, infer_node(node, operands));
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      if (instruction.outputs[i] != kNoSlot)
        fill(instruction.outputs[i], results.at(i), Known::kNo);
    }
  }

  /// Gets past the instruction at which a plan ended. Returns where the next one starts.
  size_t resolve(size_t place, Loops& loops, Profile* profile) {
    using enum Instruction::Kind;
    const Instruction& instruction = model.listing().instructions[place];
    const Node& node = model.graph().nodes[instruction.node];
    if (instruction.kind == kNode) {
      if (profile == nullptr) {
        evaluate(instruction, node);
      } else {
        const std::string op = node.op.substr(node.op.rfind('.') + 1);
        const std::vector<StepInfo> layers{{node.label(), op, op + ", unplanned"}};
        profile->add(node, layers, [&](double*) { evaluate(instruction, node); });
      }
      return place + 1;
    }
    try {
      if (instruction.kind == kLoopStart) return loops.start(place);
      if (instruction.kind == kLoopEnd) return loops.end(place);
    } catch (Error& error) {
      error.add_context(node.description());
      throw;
    }
    slots[instruction.inputs[0]].known = Known::kToPlan;
    return place;
  }

  std::span<const Tensor> run(std::span<const Tensor> inputs, const Observer& observer,
                              Profile* profile) {
    for (const auto& entry : stages) {
      if (std::ranges::none_of(inputs, [&](const Tensor& x) { return entry.second.holds(x); }))
        continue;
      bad_input("an input is an output of this session's last call; pass a copy of it");
    }
    take(inputs);
    Loops loops(model, slots);
    for (size_t place = 0;;) {
      const Program& program = run_stage(place, observer, profile);
      const Plan& plan = program.plan();
      if (plan.end == model.listing().instructions.size()) return program.outputs();
      for (size_t i = 0; i < plan.handed_on.size(); ++i) {
        fill(plan.handed_on[i].first, program.outputs()[i], plan.handed_on[i].second);
      }
      place = resolve(plan.end, loops, profile);
    }
  }

  Model model;
  ThreadPool& pool;
  std::vector<Slot> slots;
  std::map<size_t, Stage> stages;
};

Session::Session(Model model, ThreadPool& pool)
    : state_(std::make_unique<State>(std::move(model), pool)) {}
Session::Session(Session&&) noexcept = default;
Session::~Session() = default;

const Model& Session::model() const {
  return state_->model;
}

std::span<const Tensor> Session::run(std::span<const Tensor> inputs, const Observer& observer) {
  return state_->run(inputs, observer, nullptr);
}

std::vector<StepInfo> Session::steps(std::span<const Tensor> inputs) {
  state_->take(inputs);
  const Plan& plan = state_->program_at(0).plan();
  Profile profile;
  if (plan.end < model().listing().instructions.size()) {
    state_->run(inputs, nullptr, &profile);
  } else {
    for (const PlannedStep& step : plan.steps) profile.add(*step.node, step.layers, [](double*) {});
  }
  return profile.steps;
}

std::vector<double> Session::time_steps(std::span<const Tensor> inputs) {
  Profile profile;
  state_->run(inputs, nullptr, &profile);
  return profile.seconds;
}

}  // namespace bitfold
