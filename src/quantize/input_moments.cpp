#include "quantize/input_moments.h"

#include <algorithm>

namespace bitfold {
namespace {

/// Whole channels where that is possible. A shallow layer, such as an RGB one, is one block.
int64_t block_width(const Layer& layer) {
  constexpr int64_t kUsual = 64;
  constexpr int64_t kWidest = 160;
  if (layer.depth() <= kWidest) return layer.depth();
  if (layer.taps > kWidest) return kUsual;
  return std::max<int64_t>(kUsual / layer.taps, 1) * layer.taps;
}

/// Each product is summed in the order of the patches, so any vector width gives the same bits.
void add_products(const std::vector<float>& matrix, MomentBlock& block) {
  const int64_t width = block.width;
  std::vector<float> sums(width);
  for (int64_t i = 0; i < width; ++i) {
    std::ranges::fill(sums, 0);
    for (size_t start = 0; start < matrix.size(); start += width) {
      const float* patch = &matrix[start];
      const float factor = patch[i];
      block.sums[i] += factor;
      for (int64_t j = 0; j <= i; ++j) sums[j] += factor * patch[j];
    }
    for (int64_t j = 0; j <= i; ++j) block.products[i * width + j] += sums[j];
  }
}

}  // namespace

InputMoments empty_moments(const Layer& layer) {
  InputMoments moments;
  for (int64_t group = 0; group < layer.groups; ++group) {
    for (int64_t first = 0; first < layer.depth(); first += block_width(layer)) {
      const int64_t width = std::min(block_width(layer), layer.depth() - first);
      moments.blocks.push_back(
          {group, first, width, std::vector<double>(width), std::vector<double>(width * width)});
    }
  }
  return moments;
}

void add_patches(InputMoments& moments, const Layer& layer, const Patches& patches,
                 ThreadPool& pool) {
  pool.for_each(std::ssize(moments.blocks), [&](int64_t index, int) {
    MomentBlock& block = moments.blocks[index];
    std::vector<float> matrix(patches.count() * block.width);
    patches.gather(block.group * layer.depth() + block.first_column, block.width, matrix.data());
    add_products(matrix, block);
  });
  moments.patches += patches.count();
}

std::vector<double> mean_patch(const InputMoments& moments) {
  const auto count = static_cast<double>(std::max<int64_t>(moments.patches, 1));
  std::vector<double> means;
  for (const MomentBlock& block : moments.blocks) {
    for (const double sum : block.sums) means.push_back(sum / count);
  }
  return means;
}

}  // namespace bitfold
