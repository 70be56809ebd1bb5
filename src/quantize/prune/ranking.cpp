#include "quantize/prune/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace bitfold {
namespace {

/// A reading from which channels are taken one at a time. It works in doubles, since the errors of
/// hundreds of updates add up.
class Elimination {
 public:
  /// `products` holds those of each two channels' weights.
  Elimination(const ChannelReading& reading, const Matrix& products)
      : first_(reading.first_channel),
        size_(reading.channels),
        inverse_(reading.covariance.values().begin(), reading.covariance.values().end()),
        products_(products.values().begin(), products.values().end()),
        present_(size_, true) {
    invert();
  }

  /// Adds what it would cost to take each channel, by its number in the set.
  void add_losses(std::span<double> losses) const {
    for (int64_t i = 0; i < size_; ++i) {
      const double loss = products_[i * size_ + i] / inverse_[i * size_ + i];
      if (present_[i] && loss > 0 && std::isfinite(loss)) losses[first_ + i] += loss;
    }
  }

  // Each other channel i takes over with w_i -= s_i w_j, where s = P_j / P_jj.
  void take(int64_t channel) {
    const int64_t j = channel - first_;
    if (j < 0 || j >= size_) return;
    present_[j] = false;
    const double* inverse_j = &inverse_[j * size_];
    const double* products_j = &products_[j * size_];
    std::vector<double> shares(size_);
    for (int64_t i = 0; i < size_; ++i) shares[i] = present_[i] ? inverse_j[i] / inverse_j[j] : 0;
    for (int64_t i = 0; i < size_; ++i) {
      if (!present_[i]) continue;
      const double share = shares[i];
      const double with_j = products_j[i] - share * products_j[j];
      double* inverse_i = &inverse_[i * size_];
      double* products_i = &products_[i * size_];
      for (int64_t k = 0; k < size_; ++k) inverse_i[k] -= share * inverse_j[k];
      for (int64_t k = 0; k < size_; ++k)
        products_i[k] -= share * products_j[k] + with_j * shares[k];
    }
  }

 private:
  /// Gauss-Jordan in place; a positive definite matrix needs no pivoting.
  void invert() {
    for (int64_t j = 0; j < size_; ++j) {
      double* pivot_row = &inverse_[j * size_];
      const double scale = 1 / std::exchange(pivot_row[j], 1);
      for (int64_t k = 0; k < size_; ++k) pivot_row[k] *= scale;
      for (int64_t i = 0; i < size_; ++i) {
        if (i == j) continue;
        double* row = &inverse_[i * size_];
        const double factor = std::exchange(row[j], 0);
        for (int64_t k = 0; k < size_; ++k) row[k] -= factor * pivot_row[k];
      }
    }
  }

  int64_t first_;
  int64_t size_;
  std::vector<double> inverse_;
  std::vector<double> products_;
  std::vector<bool> present_;
};

/// For each reading, the products of each two channels' weights, over the variance that the reader
/// gets from all its readings.
std::vector<Matrix> weight_products(std::span<const ChannelReading> readings, ThreadPool& pool) {
  std::vector<Matrix> products;
  while (products.size() < readings.size()) {
    const size_t first = products.size();
    const Layer& reader = readings[first].reader;
    const Matrix columns = reader.columns();
    double variance = 0;
    for (size_t i = first; i < readings.size() && readings[i].reader.node == reader.node; ++i) {
      const Matrix weights = readings[i].weights(columns);
      const Matrix& product = products.emplace_back(weights.rows(), weights.rows());
      add_product(product, 1, weights, weights.transposed(), pool);
      variance = std::inner_product(product.values().begin(), product.values().end(),
                                    readings[i].covariance.values().begin(), variance);
    }
    for (size_t i = first; variance > 0 && i < products.size(); ++i) {
      for (float& value : products[i].values()) value = static_cast<float>(value / variance);
    }
  }
  return products;
}

ChannelRanking eliminate_all(std::span<Elimination> eliminations, int64_t width) {
  ChannelRanking ranking{std::vector<int64_t>(width), std::vector<double>(width + 1)};
  std::iota(ranking.order.begin(), ranking.order.end(), 0);
  for (int64_t left = width; left > 0; --left) {
    std::vector<double> losses(width);
    for (const Elimination& elimination : eliminations) elimination.add_losses(losses);
    const std::span<int64_t> present = std::span(ranking.order).first(left);
    std::swap(*std::ranges::min_element(present, {}, [&](int64_t i) { return losses[i]; }),
              present.back());
    ranking.errors[left - 1] = ranking.errors[left] + losses[present.back()];
    for (Elimination& elimination : eliminations) elimination.take(present.back());
  }
  return ranking;
}

}  // namespace

std::vector<int64_t> ChannelRanking::best(int64_t width) const {
  std::vector<int64_t> channels(order.begin(), order.begin() + width);
  std::ranges::sort(channels);
  return channels;
}

std::vector<ChannelRanking> rank_channels(const ChannelTies& ties,
                                          std::span<const ChannelReading> readings,
                                          ThreadPool& pool) {
  const std::vector<Matrix> products = weight_products(readings, pool);
  std::vector<ChannelRanking> rankings(ties.widths.size());
  pool.for_each(std::ssize(rankings), [&](size_t set, int) {
    std::vector<Elimination> eliminations;
    for (size_t i = 0; i < readings.size(); ++i) {
      if (readings[i].set == set) eliminations.emplace_back(readings[i], products[i]);
    }
    rankings[set] = eliminate_all(eliminations, ties.widths[set]);
  });
  return rankings;
}

}  // namespace bitfold
