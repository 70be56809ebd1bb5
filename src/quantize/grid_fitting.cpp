#include "quantize/grid_fitting.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "numerics/kmeans.h"

namespace bitfold {
namespace {

constexpr auto kLarger = [](float a, float b) { return std::max(a, b); };
constexpr auto kSmaller = [](float a, float b) { return std::min(a, b); };

/// The distinct values in rising order, or nothing if there are more than `most`.
std::vector<double> few_distinct(std::span<const float> values, size_t most) {
  std::set<float> distinct;
  for (const float value : values) {
    if (distinct.insert(value).second && distinct.size() > most) return {};
  }
  return {distinct.begin(), distinct.end()};
}

/// The dot product of each column of `a` with the same column of `b`, as one row.
Matrix column_dots(const Matrix& a, const Matrix& b) {
  std::vector<double> sums(a.columns());
  for (int64_t k = 0; k < a.rows(); ++k) {
    const std::span<const float> left = a.row(k);
    const std::span<const float> right = b.row(k);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += double{left[i]} * right[i];
  }
  return Matrix(Tensor::of({1, a.columns()}, sums).cast(DType::kFloat32));
}

double sum_of(const Matrix& matrix) {
  return std::accumulate(matrix.values().begin(), matrix.values().end(), 0.0);
}

}  // namespace

template <class Combine>
void GridFitter::share(const Matrix& values, bool whole_outputs, const Combine& combine) const {
  if (grid_.recipe().granularity == Granularity::kTensor) {
    const std::span<float> all = values.values();
    std::ranges::fill(all, std::accumulate(all.begin() + 1, all.end(), all[0], combine));
  } else if (whole_outputs) {
    const std::span<float> totals = values.row(0);
    for (int64_t group = 1; group < values.rows(); ++group) {
      std::ranges::transform(totals, values.row(group), totals.begin(), combine);
    }
    for (int64_t group = 1; group < values.rows(); ++group) {
      std::ranges::copy(totals, values.row(group).begin());
    }
  }
}

template <class Fold>
Matrix GridFitter::fold_weights(const Fold& fold) const {
  const Matrix& weights = feedback_.target();
  Matrix totals(grid_.factors().rows(), weights.columns());
  for (int64_t input = 0; input < weights.rows(); ++input) {
    const std::span<float> row = totals.row(grid_.scale_group(input));
    std::ranges::transform(row, weights.row(input), row.begin(), fold);
  }
  return totals;
}

void GridFitter::cover_range() {
  const Matrix lows = fold_weights(kSmaller);
  const Matrix highs = fold_weights(kLarger);
  share(lows, false, kSmaller);
  share(highs, false, kLarger);
  const Matrix factors(lows.rows(), lows.columns());
  const Matrix zeros(lows.rows(), lows.columns());
  const auto choose = grid_.recipe().affine ? choose_affine : choose_symmetric;
  for (size_t i = 0; i < factors.values().size(); ++i) {
    const Range range{lows.values()[i], highs.values()[i]};
    const QuantParams params = choose(range, grid_.recipe().codes());
    // A group of zeros must not set the scale of its output's other groups.
    const bool is_free = factors.rows() > 1 && range.magnitude() == 0;
    factors.values()[i] = is_free ? 0 : params.scale;
    zeros.values()[i] = static_cast<float>(params.zero_point);
  }
  grid_.set_factors(factors);
  grid_.set_zeros(zeros);
}

void GridFitter::start_codebook() {
  // Outliers stay within so many units, or the others would share few points of the int8 grid.
  constexpr float kWidestSpread = 6;
  const Matrix& weights = feedback_.target();
  const Matrix ones(grid_.factors().rows(), weights.columns(), 1);
  std::vector<double> distinct = few_distinct(weights.values(), size_t{1} << grid_.recipe().bits);
  if (!distinct.empty()) return grid_.set_codebook(std::move(distinct), ones);
  if (grid_.recipe().granularity == Granularity::kTensor) return cluster(weights, ones);

  const Matrix peaks =
      fold_weights([](float peak, float x) { return std::max(peak, std::abs(x)); });
  const Matrix spreads = fold_weights([](float sum, float x) { return sum + x * x; });
  const Matrix counts = fold_weights([](float count, float) { return count + 1; });
  for (size_t i = 0; i < peaks.values().size(); ++i) {
    const float peak = peaks.values()[i] = std::max(peaks.values()[i], kMinScale);
    const float rms = std::sqrt(spreads.values()[i] / counts.values()[i]);
    spreads.values()[i] = std::clamp(rms, peak / kWidestSpread, peak);
  }
  // Dividing by the peak suits short rows, many bits, and weights that were quantized before.
  cluster(weights, peaks);
  const WeightGrid by_peak = grid_;
  const double cost_by_peak = sum_of(round().costs);
  cluster(weights, spreads);
  if (cost_by_peak < sum_of(round().costs)) grid_ = by_peak;
}

void GridFitter::cluster(const Matrix& values, const Matrix& factors) {
  const auto for_each_value = [&](const auto& visit) {
    for (int64_t input = 0; input < values.rows(); ++input) {
      const std::span<const float> row = values.row(input);
      const std::span<const float> units = factors.row(grid_.scale_group(input));
      const std::span<const float> unit_costs = costs().row(input);
      for (size_t i = 0; i < row.size(); ++i) {
        visit(row[i] / units[i], double{unit_costs[i]} * units[i] * units[i]);
      }
    }
  };
  float peak = 0;
  for_each_value([&](float value, double) { peak = std::max(peak, std::abs(value)); });

  // Where the centroids crowd their grid, bins as wide as its steps keep them from coinciding.
  const int count = 1 << grid_.recipe().bits;
  const int steps = 2 * grid_.highest_centroid() + 1;
  const bool crowded = steps > 1 && steps < 8 * count && count > 16;
  MassHistogram histogram({-peak, peak}, crowded ? steps : std::clamp(128 * count, 1024, 4096) + 1);
  for_each_value([&](float value, double mass) { histogram.add(value, mass); });
  grid_.set_codebook(kmeans(histogram.points(), count), factors);
}

void GridFitter::cluster_again() {
  cluster(round().wanted, grid_.factors());
}

RoundedWeights GridFitter::round() const {
  const Matrix& weights = feedback_.target();
  RoundedWeights result{Tensor(DType::kUint8, {weights.rows(), weights.columns()}),
                        feeds_back_ ? Matrix(weights.rows(), weights.columns()) : weights,
                        Matrix(grid_.factors().rows(), weights.columns())};
  uint8_t* all_indices = result.indices.mutable_values<uint8_t>().data();
  // Leaves the rounded weights in `values`.
  const auto round_wanted = [&](int64_t input, int64_t first, std::span<float> values) {
    const float* wanted = &result.wanted(input, first);
    uint8_t* indices = all_indices + input * weights.columns() + first;
    grid_.find_levels(input, first, {wanted, values.size()}, indices);
    grid_.look_up(input, first, indices, values);
    const float* unit_costs = &costs()(input, first);
    float* totals = &result.costs(grid_.scale_group(input), first);
    for (size_t i = 0; i < values.size(); ++i) {
      totals[i] += unit_costs[i] * (wanted[i] - values[i]) * (wanted[i] - values[i]);
    }
  };
  if (feeds_back_) {
    const auto round_moved = [&](int64_t input, int64_t first, std::span<float> values) {
      std::ranges::copy(values, &result.wanted(input, first));
      round_wanted(input, first, values);
    };
    feedback_.round(round_moved, pool_);
    return result;
  }
  constexpr int64_t kOutputsPerTask = 128;
  pool_.for_ranges(weights.columns(), kOutputsPerTask, [&](int64_t first, int64_t end) {
    std::vector<float> values(end - first);
    for (int64_t input = 0; input < weights.rows(); ++input) round_wanted(input, first, values);
  });
  return result;
}

void GridFitter::search_factors(std::span<const float> multiples) {
  const Matrix start = grid_.factors();
  const Matrix best = start.copy();
  const Matrix least(start.rows(), start.columns(), std::numeric_limits<float>::infinity());
  for (const float multiple : multiples) {
    const Matrix tried = start.copy();
    for (float& factor : tried.values()) factor *= multiple;
    grid_.set_factors(tried);
    const Matrix tried_costs = round().costs;
    // With feedback, one group's factor changes what the output's other groups have to round.
    share(tried_costs, feeds_back_, std::plus());
    for (size_t i = 0; i < best.values().size(); ++i) {
      if (!(tried_costs.values()[i] < least.values()[i])) continue;
      least.values()[i] = tried_costs.values()[i];
      best.values()[i] = grid_.factors().values()[i];
    }
  }
  grid_.set_factors(best);
}

void GridFitter::refit_factors(const Tensor& indices) {
  const Matrix rounded = feedback_.whitened(grid_.decode(indices), pool_);
  const Matrix overlaps = column_dots(rounded, feedback_.whitened(feedback_.target(), pool_));
  const Matrix energies = column_dots(rounded, rounded);
  share(overlaps, true, std::plus());
  share(energies, true, std::plus());
  const Matrix factors = grid_.factors().copy();
  for (int64_t i = 0; i < factors.columns(); ++i) {
    const float gain = overlaps(0, i) / energies(0, i);
    if (!(gain > 0.5F && gain < 2)) continue;
    for (int64_t group = 0; group < factors.rows(); ++group) factors(group, i) *= gain;
  }
  grid_.set_factors(factors);
}

void GridFitter::refit_centroids(const Tensor& indices) {
  // The error is linear in the centroids' moves. A ridge holds those that no weight uses.
  constexpr float kRidge = 1e-4F;
  const int64_t count = std::ssize(grid_.levels());
  const Matrix errors = grid_.decode(indices);
  std::ranges::transform(feedback_.target().values(), errors.values(), errors.values().begin(),
                         std::minus());
  const Matrix residual = feedback_.whitened(errors, pool_);
  std::vector<Matrix> effects;
  const Matrix normal(count, count);
  const Matrix moves(count, 1);
  float largest = 0;
  for (int64_t level = 0; level < count; ++level) {
    const Matrix users(errors.rows(), errors.columns());
    for (int64_t input = 0; input < users.rows(); ++input) {
      std::ranges::transform(row_of<uint8_t>(indices, input),
                             grid_.factors().row(grid_.scale_group(input)),
                             users.row(input).begin(),
                             [&](uint8_t index, float unit) { return index == level ? unit : 0; });
    }
    const Matrix& effect = effects.emplace_back(feedback_.whitened(users, pool_));
    for (int64_t other = 0; other <= level; ++other) {
      normal(other, level) = static_cast<float>(sum_of(column_dots(effects[other], effect)));
    }
    moves(level, 0) = static_cast<float>(sum_of(column_dots(effect, residual)));
    largest = std::max(largest, normal(level, level));
  }
  for (int64_t level = 0; level < count; ++level) normal(level, level) += kRidge * largest;
  if (!factor_cholesky(normal, pool_)) return;
  solve_cholesky(normal, moves, pool_);

  std::vector<double> centroids(count);
  std::ranges::transform(grid_.levels(), moves.values(), centroids.begin(), std::plus());
  if (std::isfinite(sum_of(moves)) && std::ranges::is_sorted(centroids)) {
    grid_.set_codebook(std::move(centroids), grid_.factors());
  }
}

}  // namespace bitfold
