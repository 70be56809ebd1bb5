#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace bitfold {
namespace {

enum ScheduleField : size_t {
  kStep,
  kHalvings,
  kLastHalving,
  kLastStart,
  kFirstLoss,
  kRecentLoss,
  kFields
};

/// Losses are averaged over about this many steps.
constexpr double kSmoothedSteps = 8;

}  // namespace

Schedule::Schedule(std::vector<int64_t> cycles, double peak, bool adapts)
    : cycles_(std::move(cycles)),
      peak_(peak),
      adapts_(adapts),
      state_(Tensor::zeros(DType::kFloat64, {kFields})) {}

double Schedule::rate() const {
  constexpr int64_t kLongestWarmUp = 100;
  int64_t at = step();
  auto cycle = cycles_.begin();
  while (at >= *cycle && cycle + 1 != cycles_.end()) at -= *cycle++;
  const int64_t warm_up = std::clamp<int64_t>(*cycle / 8, adapts_ ? 4 : 0, kLongestWarmUp);
  const double share = at < warm_up
                           ? static_cast<double>(at + 1) / static_cast<double>(warm_up + 1)
                           : (1 + std::cos(std::numbers::pi * static_cast<double>(at - warm_up) /
                                           static_cast<double>(*cycle - warm_up))) /
                                 2;
  // A long cycle has the time to settle again after going further.
  const double boost =
      adapts_ ? std::clamp(std::sqrt(static_cast<double>(*cycle) / 400), 1.0, 2.5) : 1;
  return share * boost * peak_ * std::exp2(-state_.values<double>()[kHalvings]);
}

int64_t Schedule::steps_taken() const {
  return step() - static_cast<int64_t>(state_.values<double>()[kLastStart]);
}

double Schedule::recent_loss() const {
  return state_.values<double>()[kRecentLoss];
}

bool Schedule::record(double loss) {
  constexpr double kTolerableRise = 4;
  constexpr double kHopelessRise = 100;
  constexpr double kMostHalvings = 10;
  constexpr double kEarlySteps = 120;
  const std::span<double> state = state_.mutable_values<double>();
  const double steps = ++state[kStep];
  state[kRecentLoss] += (loss - state[kRecentLoss]) / std::min(steps, kSmoothedSteps);
  // The first step alone is sure to see the model as it was; the next few have hardly changed it.
  if (steps == 1 || (steps <= kSmoothedSteps && loss < kTolerableRise * state[kFirstLoss])) {
    state[kFirstLoss] += (loss - state[kFirstLoss]) / steps;
  }
  const bool can_adapt = adapts_ && steps > 1 && state[kHalvings] < kMostHalvings &&
                         !(state[kRecentLoss] <= kTolerableRise * state[kFirstLoss]);
  if (can_adapt && steps <= kEarlySteps) {
    state[kHalvings] += 2;
    state[kLastStart] = steps;
    state[kRecentLoss] = state[kFirstLoss];
    return false;
  }
  if (!(state[kRecentLoss] < kHopelessRise * std::max(state[kFirstLoss], 1.0))) {
    fail("training diverged at step {}: the loss went from {:.3g} to {:.3g}; {}", steps,
         state[kFirstLoss], loss,
         steps == 1 ? "check the model and the scale of its inputs"
         : adapts_  ? "give a small --learning-rate"
                    : "lower --learning-rate, or leave it out");
  }
  if (can_adapt && loss > state[kRecentLoss] && steps >= state[kLastHalving] + 2 * kSmoothedSteps) {
    ++state[kHalvings];
    state[kLastHalving] = steps;
  }
  return true;
}

std::vector<int64_t> doubling_cycles(int64_t epochs) {
  std::vector<int64_t> cycles;
  for (int64_t length = 1; epochs > 0; length *= 2) {
    cycles.push_back(epochs < 2 * length ? epochs : length);
    epochs -= cycles.back();
  }
  return cycles;
}

}  // namespace bitfold
