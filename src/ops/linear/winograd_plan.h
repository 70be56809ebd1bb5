// The driver of a Winograd layer. A task is a block of tiles times one panel of outputs. A thread
// transforms a block's input once for all the panels that it takes, and its sums never leave the
// cache.
#pragma once

#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "ops/linear/winograd_weights.h"

namespace bitfold {

class WinogradPlan {
 public:
  /// The sums of more channels could overflow.
  static constexpr int64_t kMostChannels = 1 << 16;

  WinogradPlan(const LayerShape& shape, const WinogradWeights& weights, const KernelSet& kernels,
               bool pools, int threads);

  int64_t scratch_bytes() const { return threads_ * thread_bytes_; }
  std::string name() const {
    return fmt::format("winograd int8 F({},3){}", side_, pools_ ? ", max pool" : "");
  }

  void run(const uint8_t* input, const WinogradWeights& weights, const Epilogue& epilogue,
           std::byte* scratch, ThreadPool& pool) const;

 private:
  void run_task(int64_t task, const uint8_t* input, const WinogradWeights& weights,
                const Epilogue& epilogue, std::byte* scratch) const;
  void multiply(const std::vector<Tile>& tiles, const WinogradWeights& weights,
                const PanelLayout::Panel& panel, const std::byte* codes, int32_t* sums) const;
  std::vector<Tile> gemm_tiles(int64_t rows) const;

  LayerShape shape_;
  const KernelSet* kernels_;
  int side_;
  bool pools_;
  int threads_;
  int64_t tiles_;
  int64_t blocks_;
  /// In elements: between two tiles and two taps of the codes, and two tiles of the sums.
  int64_t code_stride_;
  int64_t tap_stride_;
  int64_t sum_stride_;
  /// Places in a thread's scratch. The codes that are multiplied may be a widened copy.
  int64_t codes_at_;
  int64_t factors_at_;
  int64_t sums_at_;
  int64_t thread_bytes_;
  /// For the blocks with fewer tiles, and for those with one more.
  std::vector<Tile> gemm_tiles_[2];
};

}  // namespace bitfold
