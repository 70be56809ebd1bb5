#include "quantize/input_moments.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/cluster.h"

namespace bitfold {
namespace {

/// Whole channels where that is possible. A shallow layer, such as an RGB one, is one block.
int64_t narrow_width(const Layer& layer) {
  constexpr int64_t kUsual = 64;
  constexpr int64_t kWidest = 160;
  if (layer.depth() <= kWidest) return layer.depth();
  if (layer.taps > kWidest) return kUsual;
  return std::max<int64_t>(kUsual / layer.taps, 1) * layer.taps;
}

/// All of a layer's blocks together take no more than one of 5,120 columns: 100 MiB.
int64_t wide_width(const Layer& layer) {
  constexpr int64_t kMostProducts = int64_t{5120} * 5120;
  const int64_t widest =
      std::max(kMostProducts / (layer.groups * layer.depth()), narrow_width(layer));
  return ceil_div(layer.depth(), ceil_div(layer.depth(), widest));
}

InputMoments moments_of_width(const Layer& layer, int64_t widest) {
  InputMoments moments;
  for (int64_t group = 0; group < layer.groups; ++group) {
    for (int64_t first = 0; first < layer.depth(); first += widest) {
      const int64_t width = std::min(widest, layer.depth() - first);
      moments.blocks.push_back(
          {group, first, width, std::vector<double>(width), Matrix(width, width)});
    }
  }
  return moments;
}

void add_rows(const Matrix& patches, std::vector<double>& sums) {
  for (int64_t patch = 0; patch < patches.rows(); ++patch) {
    std::ranges::transform(sums, patches.row(patch), sums.begin(), std::plus());
  }
}

/// A batch has too few patches to pay for setting up a kernel. Each product is summed in the order
/// of the patches, so any vector width gives the same bits.
void add_narrow_products(const Matrix& patches, std::span<double> products) {
  const int64_t width = patches.columns();
  std::vector<float> sums(width);
  for (int64_t i = 0; i < width; ++i) {
    std::ranges::fill(sums, 0);
    for (int64_t index = 0; index < patches.rows(); ++index) {
      const std::span<const float> patch = patches.row(index);
      const float factor = patch[i];
      for (int64_t j = i; j < width; ++j) sums[j] += factor * patch[j];
    }
    for (int64_t j = i; j < width; ++j) products[i * width + j] += sums[j];
  }
}

/// Overwrites `exact`.
void add_drift(const Matrix& patches, const Matrix& exact, const Matrix& weights,
               MomentBlock& block, ThreadPool& pool) {
  for (int64_t i = 0; i < exact.rows(); ++i) {
    std::ranges::transform(exact.row(i), patches.row(i), exact.row(i).begin(), std::minus());
  }
  add_rows(exact, block.shortfalls);
  const Matrix missing(patches.rows(), weights.columns());
  add_product(missing, 1, exact, weights, pool);
  add_product(block.drift, 1, patches.transposed(), missing, pool);
}

/// In one exchange, since a depthwise layer has a block for each channel.
template <class T>
void sum_across_cluster(const std::vector<std::span<T>>& parts) {
  if (cluster().size() == 1) return;
  std::vector<T> joined;
  for (const std::span<T> part : parts) joined.insert(joined.end(), part.begin(), part.end());
  cluster().sum(joined);
  auto next = joined.begin();
  for (const std::span<T> part : parts) {
    std::copy_n(next, part.size(), part.begin());
    next += std::ssize(part);
  }
}

}  // namespace

InputMoments empty_moments(const Layer& layer) {
  return moments_of_width(layer, narrow_width(layer));
}

std::vector<double> mean_patch(const InputMoments& moments) {
  const auto count = static_cast<double>(std::max<int64_t>(moments.patches, 1));
  std::vector<double> means;
  for (const MomentBlock& block : moments.blocks) {
    for (const double sum : block.sums) means.push_back(sum / count);
  }
  return means;
}

NarrowMoments::NarrowMoments(const Layer& layer)
    : depth_(layer.depth()), moments_(empty_moments(layer)) {
  for (const MomentBlock& block : moments_.blocks)
    products_.emplace_back(block.width * block.width);
}

void NarrowMoments::add(const Patches& patches, ThreadPool& pool) {
  pool.for_each(std::ssize(moments_.blocks), [&](int64_t index, int) {
    MomentBlock& block = moments_.blocks[index];
    const Matrix matrix(patches.count(), block.width);
    for (int64_t patch = 0; patch < patches.count(); ++patch) {
      patches.gather(patch, block.group * depth_ + block.first_column, matrix.row(patch));
    }
    add_rows(matrix, block.sums);
    add_narrow_products(matrix, products_[index]);
  });
  moments_.patches += patches.count();
}

InputMoments NarrowMoments::finish() {
  auto patches = static_cast<double>(moments_.patches);
  std::vector<std::span<double>> parts(products_.begin(), products_.end());
  for (MomentBlock& block : moments_.blocks) parts.emplace_back(block.sums);
  parts.emplace_back(&patches, 1);
  sum_across_cluster(parts);
  moments_.patches = static_cast<int64_t>(patches);
  for (size_t index = 0; index < products_.size(); ++index) {
    std::ranges::copy(products_[index], moments_.blocks[index].products.values().begin());
  }
  products_.clear();
  return std::move(moments_);
}

WideMoments::WideMoments(const Layer& layer, ThreadPool& pool)
    : layer_(layer), pool_(pool), moments_(moments_of_width(layer, wide_width(layer))) {
  constexpr int64_t kMostWaiting = int64_t{1} << 23;
  const int64_t elements = layer.groups * layer.depth();
  waiting_ = Matrix(std::clamp<int64_t>(kMostWaiting / elements, 1, 1024), elements);
}

void WideMoments::add(const Patches& patches, const Patches* exact) {
  if (exact != nullptr && weights_.empty()) {
    weights_ = layer_.columns();
    waiting_exact_ = waiting_.copy();
    for (MomentBlock& block : moments_.blocks) {
      block.shortfalls.resize(block.width);
      block.drift = Matrix(block.width, layer_.outputs / layer_.groups);
    }
  }
  moments_.patches += patches.count();
  const auto share_start = [&](int rank) { return patches.count() * rank / cluster().size(); };
  const int64_t end = share_start(cluster().rank() + 1);
  for (int64_t done = share_start(cluster().rank()); done < end;) {
    const int64_t count = std::min(end - done, waiting_.rows() - waiting_count_);
    pool_.for_each(count, [&](int64_t i, int) {
      patches.gather(done + i, 0, waiting_.row(waiting_count_ + i));
      if (exact != nullptr) exact->gather(done + i, 0, waiting_exact_.row(waiting_count_ + i));
    });
    done += count;
    waiting_count_ += count;
    if (waiting_count_ == waiting_.rows()) flush();
  }
}

void WideMoments::flush() {
  const int64_t outputs = layer_.outputs / layer_.groups;
  for (MomentBlock& block : moments_.blocks) {
    const int64_t first = block.group * layer_.depth() + block.first_column;
    const auto part_of = [&](const Matrix& all) {
      return all.row_range(0, waiting_count_).column_range(first, first + block.width);
    };
    add_rows(part_of(waiting_), block.sums);
    add_gram(block.products, part_of(waiting_), pool_);
    if (weights_.empty()) continue;
    const Matrix weights = weights_.row_range(block.first_column, block.first_column + block.width)
                               .column_range(block.group * outputs, (block.group + 1) * outputs);
    add_drift(part_of(waiting_), part_of(waiting_exact_), weights, block, pool_);
  }
  waiting_count_ = 0;
}

InputMoments WideMoments::finish() {
  if (waiting_count_ > 0) flush();
  std::vector<std::span<double>> sums;
  std::vector<std::span<float>> products;
  for (MomentBlock& block : moments_.blocks) {
    sums.insert(sums.end(), {block.sums, block.shortfalls});
    products.insert(products.end(), {block.products.values(), block.drift.values()});
  }
  sum_across_cluster(sums);
  sum_across_cluster(products);
  return std::move(moments_);
}

}  // namespace bitfold
