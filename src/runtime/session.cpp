#include "runtime/session.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <numeric>

#include "base/platform.h"
#include "passes/lower.h"
#include "runtime/plan.h"

namespace bitfold {
namespace {

/// Enough for a few batch sizes or sequence lengths in turn.
constexpr size_t kCachedPlans = 16;

/// A plan, with addresses for its places.
class Program {
 public:
  Program(const Model& model, std::span<const Tensor> inputs, int threads)
      : plan_(make_plan(model, inputs, threads)) {
    for (const Tensor& input : inputs) {
      signature_.push_back(Tensor::view(input.dtype(), input.shape(), nullptr));
    }
  }

  const Plan& plan() const { return plan_; }

  bool accepts(std::span<const Tensor> inputs) const {
    return std::equal(inputs.begin(), inputs.end(), signature_.begin(), signature_.end(),
                      [](const Tensor& a, const Tensor& b) {
                        return a.dtype() == b.dtype() && a.shape() == b.shape();
                      });
  }

  /// Points the steps at the arena and at this call's inputs.
  void prepare(std::byte* arena, std::span<const Tensor> inputs) {
    if (arena != arena_) link(arena);
    for (const auto& [slot, input] : input_slots_) *slot = inputs[input].data();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (plan_.outputs[i].kind != Place::Kind::kInput) continue;
      std::copy_n(inputs[plan_.outputs[i].index].data(), outputs_[i].bytes(), outputs_[i].data());
    }
  }

  void run_step(size_t index, ThreadPool& pool, const Observer& observer,
                double* layer_seconds = nullptr) const {
    const PlannedStep& planned = plan_.steps[index];
    const Addresses& at = addresses_[index];
    if (planned.step.run) {
      try {
        planned.step.run(
            {at.inputs, at.outputs, arena_ + planned.scratch_offset, pool, layer_seconds});
      } catch (const Error&) {
        with_context(planned.node->description(), [] { throw; });
      }
    } else if (observer) {
      const ValueType& type = planned.inputs[0].type;
      observer({static_cast<size_t>(planned.node->get<int64_t>("index")),
                Tensor::view(type.dtype, type.shape(), at.inputs[0]),
                planned.node->get<int64_t>(kFollowsChannels) != 0});
    }
  }

  std::span<const Tensor> outputs() const { return outputs_; }

 private:
  struct Addresses {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  };

  const void* address_of(const Place& place) const {
    if (place.kind == Place::Kind::kArena) return arena_ + place.index;
    return place.kind == Place::Kind::kConstant ? place.constant->data() : nullptr;
  }

  void link(std::byte* arena) {
    arena_ = arena;
    addresses_.assign(plan_.steps.size(), {});
    input_slots_.clear();
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      Addresses& at = addresses_[i];
      at.inputs.reserve(plan_.steps[i].inputs.size());  // Slots point into it.
      for (const Place& place : plan_.steps[i].inputs) {
        const void*& slot = at.inputs.emplace_back(address_of(place));
        if (place.kind == Place::Kind::kInput) input_slots_.emplace_back(&slot, place.index);
      }
      for (const Place& place : plan_.steps[i].outputs) at.outputs.push_back(arena + place.index);
    }
    outputs_.clear();
    for (const Place& place : plan_.outputs) {
      outputs_.push_back(
          place.kind == Place::Kind::kInput
              ? Tensor(place.type.dtype, place.type.shape())
              : Tensor::view(place.type.dtype, place.type.shape(), address_of(place)));
    }
  }

  Plan plan_;
  /// The inputs' types and shapes.
  std::vector<Tensor> signature_;
  std::byte* arena_ = nullptr;
  std::vector<Addresses> addresses_;
  std::vector<std::pair<const void**, size_t>> input_slots_;
  std::vector<Tensor> outputs_;
};

}  // namespace

struct Session::State {
  Program& program_for(std::span<const Tensor> inputs) {
    const auto found = std::find_if(programs.begin(), programs.end(), [&](const Program& program) {
      return program.accepts(inputs);
    });
    if (found != programs.end()) {
      programs.splice(programs.begin(), programs, found);
    } else {
      programs.emplace_front(model, inputs, pool.threads());
      if (programs.size() > kCachedPlans) programs.pop_back();
    }
    return programs.front();
  }

  Program& prepare(std::span<const Tensor> inputs) {
    Program& program = program_for(inputs);
    const auto in_arena = [&](const Tensor& input) {
      return arena && std::greater_equal<>()(input.data(), arena.get()) &&
             std::less<>()(input.data(), arena.get() + arena_bytes);
    };
    if (std::any_of(inputs.begin(), inputs.end(), in_arena)) {
      bad_input("an input is an output of this session's last call; pass a copy of it");
    }
    if (program.plan().arena_bytes > arena_bytes) {
      arena = allocate(program.plan().arena_bytes);
      arena_bytes = program.plan().arena_bytes;
    }
    program.prepare(arena.get(), inputs);
    return program;
  }

  Model model;
  ThreadPool& pool;
  /// The most recently used first. All work in the one arena.
  std::list<Program> programs;
  std::shared_ptr<std::byte> arena;
  int64_t arena_bytes = -1;
};

Session::Session(Model model, ThreadPool& pool) : state_(new State{std::move(model), pool}) {}
Session::Session(Session&&) noexcept = default;
Session::~Session() = default;

const Model& Session::model() const {
  return state_->model;
}

std::span<const Tensor> Session::run(std::span<const Tensor> inputs, const Observer& observer) {
  const Program& program = state_->prepare(inputs);
  for (size_t i = 0; i < program.plan().steps.size(); ++i)
    program.run_step(i, state_->pool, observer);
  return program.outputs();
}

std::vector<StepInfo> Session::steps(std::span<const Tensor> inputs) {
  std::vector<StepInfo> infos;
  for (const PlannedStep& planned : state_->program_for(inputs).plan().steps) {
    infos.insert(infos.end(), planned.layers.begin(), planned.layers.end());
  }
  return infos;
}

std::vector<double> Session::time_steps(std::span<const Tensor> inputs) {
  using Clock = std::chrono::steady_clock;
  const Program& program = state_->prepare(inputs);
  std::vector<double> seconds;
  for (size_t i = 0; i < program.plan().steps.size(); ++i) {
    // The layers of a step share its time in the proportions that one thread saw.
    std::vector<double> shares(program.plan().steps[i].layers.size(), 1e-12);
    const Clock::time_point start = Clock::now();
    program.run_step(i, state_->pool, nullptr, shares.data());
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (const double share : shares) seconds.push_back(elapsed * share / total);
  }
  return seconds;
}

}  // namespace bitfold
