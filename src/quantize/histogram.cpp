#include "quantize/histogram.h"

#include <array>
#include <mutex>

#include "base/cluster.h"

namespace bitfold {
namespace {

constexpr size_t kBinBlock = 256;
/// Zeros go to spare bins, one for each place in a block, so that counting them needs no branch and
/// no count waits for the one before it.
using BinCounts = std::array<uint32_t, Histogram::kBins + kBinBlock>;

void count_in_bins(std::span<const float> values, float low, float bins_per_unit,
                   BinCounts& counts) {
  constexpr float kLastBin = Histogram::kBins - 1;
  const float offset = low * bins_per_unit;
  std::array<int32_t, kBinBlock> bins{};
  for (size_t start = 0; start < values.size(); start += kBinBlock) {
    const auto count = static_cast<int32_t>(std::min(kBinBlock, values.size() - start));
    const float* block = values.data() + start;
    for (int32_t i = 0; i < count; ++i) {
      float position = block[i] * bins_per_unit - offset;
      position = position > 0 ? position : 0;
      position = position < kLastBin ? position : kLastBin;
      const auto bin = static_cast<int32_t>(position);
      bins[i] = block[i] == 0 ? Histogram::kBins + i : bin;
    }
    for (int32_t i = 0; i < count; ++i) ++counts[bins[i]];
  }
}

}  // namespace

void Histogram::add(std::span<const float> values, ThreadPool& pool) {
  constexpr int64_t kGrain = 1 << 16;
  const double width = std::max<double>(at(kBins) - at(0), kMinScale);
  std::mutex mutex;
  pool.for_ranges(std::ssize(values), kGrain, [&](int64_t begin, int64_t end) {
    BinCounts counts{};
    count_in_bins(values.subspan(begin, end - begin), range_.low, static_cast<float>(kBins / width),
                  counts);
    const std::lock_guard lock(mutex);
    for (int bin = 0; bin < kBins; ++bin) counts_[bin] += counts[bin];
  });
}

void Histogram::merge_across_cluster() {
  std::vector<double> counts(counts_.begin(), counts_.end());  // Exact up to 2^53.
  cluster().sum(counts);
  counts_.assign(counts.begin(), counts.end());
}

}  // namespace bitfold
