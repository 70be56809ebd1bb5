#include "quantize/error_feedback.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>

namespace bitfold {
namespace {

// Damping makes a singular matrix positive definite, and keeps weights from moving far. It grows as
// the patches get fewer, since chance then passes for correlation.
Eigen::MatrixXd damped_gram(const MomentBlock& block, int64_t patches, bool centred) {
  constexpr double kDamping = 0.01;
  const auto count = static_cast<double>(patches);
  Eigen::MatrixXd gram(block.width, block.width);
  for (int64_t i = 0; i < block.width; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      const double of_means = centred ? block.sums[i] * block.sums[j] / count : 0;
      gram(i, j) = gram(j, i) = block.products[i * block.width + j] - of_means;
    }
  }
  gram.diagonal() *= 1 + static_cast<double>(block.width) / count;
  gram.diagonal().array() += kDamping * gram.diagonal().mean();
  return gram;
}

}  // namespace

ErrorFeedback::ErrorFeedback(const MomentBlock& block, int64_t patches, bool centred)
    : order_(block.width), shares_(block.width * block.width), pending_(block.width) {
  // Where the inputs say nothing, as in a dead layer, the shares stay zero: plain rounding.
  std::iota(order_.begin(), order_.end(), 0);
  if (patches < 2) return;
  const Eigen::MatrixXd gram = damped_gram(block, patches, centred);
  if (!gram.allFinite()) return;
  std::ranges::stable_sort(order_, std::greater(), [&](int64_t i) { return gram(i, i); });

  // GPTQ needs the upper Cholesky factor of the inverse. That is the inverse of the lower factor of
  // the matrix in reverse order, reversed again.
  const std::vector<int64_t> reversed(order_.rbegin(), order_.rend());
  const Eigen::LLT<Eigen::MatrixXd> cholesky(Eigen::MatrixXd(gram(reversed, reversed)));
  if (cholesky.info() != Eigen::Success) return;
  Eigen::MatrixXd factor = Eigen::MatrixXd::Identity(block.width, block.width);
  cholesky.matrixL().solveInPlace(factor);
  factor.reverseInPlace();
  for (int64_t i = 0; i < block.width; ++i) {
    for (int64_t j = i + 1; j < block.width; ++j) {
      shares_[i * block.width + j] = static_cast<float>(factor(i, j) / factor(i, i));
    }
  }
}

}  // namespace bitfold
