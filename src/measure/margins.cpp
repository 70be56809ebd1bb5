#include "measure/margins.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace bitfold {
namespace {

bool are_probabilities(std::span<const float> scores) {
  return std::ranges::min(scores) >= 0 &&
         std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < 1e-2;
}

}  // namespace

void MarginNoise::add(std::span<const float> expected, std::span<const float> actual) {
  constexpr size_t kRivals = 3;
  constexpr float kLeastPrecise = 1e-6F;  // In fp16 too.
  if (std::ranges::any_of(expected, [](float score) { return std::isnan(score); })) return;
  std::vector<size_t> classes(expected.size());
  std::iota(classes.begin(), classes.end(), 0);
  const size_t ranked = std::min(classes.size(), kRivals + 1);
  std::partial_sort(
      classes.begin(), classes.begin() + static_cast<int64_t>(ranked), classes.end(),
      [&](size_t a, size_t b) { return std::pair(expected[a], b) > std::pair(expected[b], a); });
  const bool takes_log = are_probabilities(expected);
  const auto logit = [&](float score) -> double {
    return takes_log ? std::log(std::max(score, std::numeric_limits<float>::min())) : score;
  };
  for (size_t rank = 1; rank < ranked; ++rank) {
    const double wanted = logit(expected[classes[0]]) - logit(expected[classes[rank]]);
    const double got = logit(actual[classes[0]]) - logit(actual[classes[rank]]);
    if (!std::isfinite(wanted)) return;  // The other classes are masked.
    if (rank == 1) {
      ++samples_;
      winning_sum_ += wanted;
      if (takes_log && std::min(expected[classes[1]], actual[classes[1]]) > kLeastPrecise) {
        ++precise_;
        precise_errors_ += (got - wanted) * (got - wanted);
      }
    }
    ++margins_;
    expected_squares_ += wanted * wanted;
    products_ += wanted * got;
    actual_squares_ += got * got;
  }
}

// At a tie each of the two probabilities moves by a quarter of the margin's error.
double MarginNoise::near_tie_noise() const {
  return precise_ > 0 ? precise_errors_ / static_cast<double>(precise_ * samples_) / 8 : 0;
}

double MarginNoise::relative_variance() const {
  constexpr double kHopeless = 1e3;
  if (winning_sum_ == 0) return actual_squares_ == expected_squares_ ? 0 : kHopeless;
  const double gain = products_ / expected_squares_;
  const double residual = std::max(actual_squares_ - gain * products_, 0.0);
  const double mean = gain * winning_sum_ / static_cast<double>(samples_);
  const double variance = residual / static_cast<double>(margins_) / (mean * mean);
  return gain > 0 && variance < kHopeless ? variance : kHopeless;
}

}  // namespace bitfold
