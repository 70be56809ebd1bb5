#include "quantize/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bitfold {
namespace {

/// A block's Gram matrix for each patch.
struct MeanGram {
  const MomentBlock& block;
  double patches;
  bool centred;

  double operator()(int64_t i, int64_t j) const {
    const double of_means = centred ? block.sums[i] * block.sums[j] / patches : 0;
    return (block.products(std::min(i, j), std::max(i, j)) - of_means) / patches;
  }
};

// Damping makes a singular matrix positive definite, and keeps weights from moving far. It grows as
// the patches get fewer, since chance then passes for correlation.
std::vector<double> damped_diagonal(const MeanGram& gram) {
  constexpr double kDamping = 0.01;
  constexpr double kSummingError = 1e-5;
  constexpr double kLeast = 1e-30;
  const int64_t width = gram.block.width;
  std::vector<double> diagonal(width);
  for (int64_t i = 0; i < width; ++i) diagonal[i] = std::max(0.0, gram(i, i));
  const double mean = std::reduce(diagonal.begin(), diagonal.end()) / static_cast<double>(width);
  for (int64_t i = 0; i < width; ++i) {
    diagonal[i] *= 1 + static_cast<double>(width) / gram.patches;
    diagonal[i] += kDamping * mean + kSummingError * gram.block.products(i, i) / gram.patches;
    diagonal[i] = std::isfinite(diagonal[i]) ? std::max(diagonal[i], kLeast) : 1;
  }
  return diagonal;
}

/// Where the inputs say nothing that can be used, the factor is diagonal: plain rounding.
Matrix factor_gram(const MeanGram& gram, const std::vector<double>& diagonal,
                   const std::vector<int64_t>& order, ThreadPool& pool) {
  constexpr int64_t kRowsPerTask = 256;
  const int64_t width = gram.block.width;
  Matrix factor(width, width);
  for (const double correlation : {1.0, 0.5, 0.0}) {
    pool.for_ranges(width, kRowsPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        factor(i, i) = static_cast<float>(diagonal[order[i]]);
        for (int64_t j = i + 1; j < width; ++j) {
          const double entry = correlation > 0 ? correlation * gram(order[i], order[j]) : 0;
          factor(i, j) = static_cast<float>(entry);
        }
      }
    });
    if (factor_cholesky(factor, pool)) break;
  }
  return factor;
}

}  // namespace

ErrorFeedback::ErrorFeedback(const Layer& layer, const InputMoments* moments, ThreadPool& pool)
    : target_(layer.columns()),
      lone_costs_(layer.depth(), layer.outputs, 1),
      residual_costs_(lone_costs_) {
  if (moments == nullptr || moments->patches < 2) return;
  residual_costs_ = lone_costs_.copy();
  for (const MomentBlock& block : moments->blocks) {
    add_block(block, layer.outputs / layer.groups, moments->patches, layer.takes_bias(), pool);
  }
}

void ErrorFeedback::add_block(const MomentBlock& moments, int64_t outputs, int64_t patches,
                              bool centred, ThreadPool& pool) {
  const MeanGram gram{moments, static_cast<double>(patches), centred};
  const std::vector<double> diagonal = damped_diagonal(gram);
  std::vector<int64_t> order(moments.width);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return diagonal[i]; });

  Block& block = blocks_.emplace_back(
      Block{moments.group * outputs, outputs, order, factor_gram(gram, diagonal, order, pool)});
  for (int64_t k = 0; k < moments.width; ++k) {
    block.inputs[k] += moments.first_column;
    std::ranges::fill(block.part(lone_costs_, k), static_cast<float>(diagonal[order[k]]));
    std::ranges::fill(block.part(residual_costs_, k), block.factor(k, k) * block.factor(k, k));
  }
  if (!moments.drift.empty()) follow_drift(block, moments, gram.patches, centred, pool);
}

// The outputs fall short by d.w, and adding H^-1 E[x (d.w)] to the weights gives back all of that
// which the patches x can explain.
void ErrorFeedback::follow_drift(const Block& block, const MomentBlock& moments, double patches,
                                 bool centred, ThreadPool& pool) {
  const auto place_of = [&](int64_t k) { return block.inputs[k] - moments.first_column; };
  std::vector<double> mean_shortfalls(block.outputs);
  for (int64_t k = 0; centred && k < moments.width; ++k) {
    const double shortfall = moments.shortfalls[place_of(k)] / patches;
    const std::span<const float> weights = block.part(target_, k);
    for (int64_t i = 0; i < block.outputs; ++i) mean_shortfalls[i] += shortfall * weights[i];
  }
  const Matrix moves(moments.width, block.outputs);
  for (int64_t k = 0; k < moments.width; ++k) {
    for (int64_t i = 0; i < block.outputs; ++i) {
      const double of_means = moments.sums[place_of(k)] * mean_shortfalls[i];
      moves(k, i) = static_cast<float>((moments.drift(place_of(k), i) - of_means) / patches);
    }
  }
  solve_cholesky(block.factor, moves, pool);
  if (!std::ranges::all_of(moves.values(), [](float x) { return std::isfinite(x); })) return;
  for (int64_t k = 0; k < moments.width; ++k) {
    const std::span<float> weights = block.part(target_, k);
    std::ranges::transform(weights, moves.row(k), weights.begin(), std::plus());
  }
}

void ErrorFeedback::round(const Round& round, ThreadPool& pool) const {
  if (blocks_.empty()) {
    const Matrix values = target_.copy();
    for (int64_t input = 0; input < values.rows(); ++input) round(input, 0, values.row(input));
  }
  for (const Block& block : blocks_) {
    // A row comes in as minus what the later errors add to R e, and leaves as its own error.
    const auto step = [&](int64_t k, int64_t first, std::span<float> values) {
      const float* exact = &block.part(target_, k)[first];
      const float share = 1 / block.factor(k, k);
      for (size_t i = 0; i < values.size(); ++i) values[i] = exact[i] - share * values[i];
      round(block.inputs[k], block.first_output + first, values);
      for (size_t i = 0; i < values.size(); ++i) values[i] = exact[i] - values[i];
    };
    substitute_backward(block.factor, Matrix(block.factor.rows(), block.outputs), step, pool);
  }
}

Matrix ErrorFeedback::whitened(const Matrix& weights, ThreadPool& pool) const {
  Matrix result = weights.copy();
  for (const Block& block : blocks_) {
    const Matrix ordered(block.factor.rows(), block.outputs);
    for (int64_t k = 0; k < ordered.rows(); ++k) {
      std::ranges::copy(block.part(weights, k), ordered.row(k).begin());
    }
    const Matrix product = upper_product(block.factor, ordered, pool);
    for (int64_t k = 0; k < ordered.rows(); ++k) {
      std::ranges::copy(product.row(k), block.part(result, k).begin());
    }
  }
  return result;
}

}  // namespace bitfold
