#include "ops/linear/winograd_plan.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

/// The start of a thread's scratch: the block whose input the rest holds.
struct alignas(64) HeldBlock {
  int64_t index = -1;
};

int64_t count_blocks(int64_t tiles, const WinogradWeights& weights, int threads) {
  // Weights that stay in the L2 cache are cheap to read again, and a small block keeps its sums
  // near the L1 cache. Others must serve enough tiles to hide their fetching.
  constexpr int64_t kCachedWeights = int64_t{400} << 10;
  constexpr int64_t kBlockBytes = int64_t{900} << 10;
  constexpr int64_t kSmallBlock = int64_t{2} * kTileRows;
  const int64_t tile_bytes = weights.taps * (weights.layout.depth + 4 * weights.layout.width);
  const int64_t rows =
      weights.panels.bytes() <= kCachedWeights
          ? kSmallBlock
          : std::clamp<int64_t>(kBlockBytes / tile_bytes / kTileRows, 2, 8) * kTileRows;
  const int64_t blocks = ceil_div(tiles, rows);
  // Threads that share a block each transform its input; with a block each, each reads all weights.
  const bool share = weights.layout.panels() >= threads && tiles < kSmallBlock * threads;
  return share ? blocks : std::min(round_up(blocks, threads), tiles);
}

}  // namespace

WinogradPlan::WinogradPlan(const LayerShape& shape, const WinogradWeights& weights,
                           const KernelSet& kernels, bool pools, int threads)
    : shape_(shape),
      kernels_(&kernels),
      side_(weights.side),
      pools_(pools),
      threads_(threads),
      tiles_(shape.images * ceil_div(shape.window.y.output, side_) *
             ceil_div(shape.window.x.output, side_)),
      blocks_(count_blocks(tiles_, weights, threads)),
      code_stride_(round_up(shape.window.channels, 64)),
      // An odd line apart, so that neither taps nor tiles meet in one set of the cache.
      tap_stride_((ceil_div(tiles_, blocks_) * code_stride_) | 64),
      sum_stride_((weights.taps * weights.layout.width) | 16),
      codes_at_(sizeof(HeldBlock)) {
  const int64_t codes = weights.taps * tap_stride_;
  const int64_t element = weights.layout.kernel.input_bytes;
  factors_at_ = codes_at_ + (element > 1 ? codes : 0);
  sums_at_ = factors_at_ + codes * element;
  thread_bytes_ = sums_at_ + round_up(ceil_div(tiles_, blocks_) * sum_stride_ * 4, 64);
  for (const int extra : {0, 1}) gemm_tiles_[extra] = gemm_tiles(tiles_ / blocks_ + extra);
}

std::vector<Tile> WinogradPlan::gemm_tiles(int64_t rows) const {
  std::vector<Tile> tiles;
  for (int64_t next = 0, left = ceil_div(rows, kTileRows); left > 0; --left) {
    Tile& tile = tiles.emplace_back(Tile{static_cast<int32_t>(ceil_div(rows - next, left)), 0, 1});
    for (int row = 0; row < tile.rows; ++row, ++next) {
      tile.input[row] = static_cast<int32_t>(next * code_stride_);
      tile.output[row] = static_cast<int32_t>(next * sum_stride_);
    }
  }
  return tiles;
}

void WinogradPlan::multiply(const std::vector<Tile>& tiles, const WinogradWeights& weights,
                            const PanelLayout::Panel& panel, const std::byte* codes,
                            int32_t* sums) const {
  const GemmKernel& kernel = weights.layout.kernel;
  const int64_t width = round_up(panel.columns, kernel.lanes);
  const Run whole{0, 0, static_cast<int32_t>(weights.layout.depth / kernel.group)};
  const Epilogue epilogue{
      .bias = weights.offsets.values<int32_t>().data() + panel.first_column * weights.taps,
      .output = sums,
      .output_storage = Storage::kSums};
  GemmCall call{.columns = panel.columns,
                .tiles = tiles.data(),
                .tile_count = std::ssize(tiles),
                .runs = &whole,
                .epilogue = &epilogue,
                .prefetch_step =
                    std::min<int64_t>(ceil_div(panel.bytes, whole.steps * std::ssize(tiles)), 64)};
  const std::byte* next = weights.panels.data() + panel.offset_bytes * weights.taps;
  for (int64_t tap = 0; tap < weights.taps; ++tap) {
    call.input = codes + tap * tap_stride_ * kernel.input_bytes;
    call.panel = std::exchange(next, next + panel.bytes);
    call.prefetch = next;
    call.first_column = call.first_output = tap * width;
    kernel.run(call);
  }
}

void WinogradPlan::run_task(int64_t task, const uint8_t* input, const WinogradWeights& weights,
                            const Epilogue& epilogue, std::byte* scratch) const {
  const int64_t block = task / weights.layout.panels();
  const int64_t first = tiles_ * block / blocks_;
  const TileRange tiles{&shape_.window, side_, first, tiles_ * (block + 1) / blocks_ - first};
  if (std::exchange(reinterpret_cast<HeldBlock*>(scratch)->index, block) != block) {
    auto* codes = reinterpret_cast<uint8_t*>(scratch + codes_at_);
    kernels_->winograd.transform_input({tiles, input, weights.padding.data(),
                                        weights.input_factors.data(), weights.input_offsets.data(),
                                        codes, tap_stride_, code_stride_});
    if (factors_at_ != codes_at_) {
      kernels_->widen(codes, reinterpret_cast<int16_t*>(scratch + factors_at_),
                      weights.taps * tap_stride_);
    }
  }
  const PanelLayout::Panel panel = weights.layout.panel(task % weights.layout.panels());
  auto* sums = reinterpret_cast<int32_t*>(scratch + sums_at_);
  multiply(gemm_tiles_[tiles.count - tiles_ / blocks_], weights, panel, scratch + factors_at_,
           sums);
  kernels_->winograd.transform_output(
      {tiles, sums, weights.scales.values<float>().data() + panel.first_column * weights.taps,
       sum_stride_, panel.first_column, panel.columns, shape_.outputs, &epilogue, pools_});
}

void WinogradPlan::run(const uint8_t* input, const WinogradWeights& weights,
                       const Epilogue& epilogue, std::byte* scratch, ThreadPool& pool) const {
  for (int thread = 0; thread < threads_; ++thread)
    new (scratch + thread * thread_bytes_) HeldBlock;
  pool.for_each(blocks_ * weights.layout.panels(), [&](int64_t task, int thread) {
    run_task(task, input, weights, epilogue, scratch + thread * thread_bytes_);
  });
}

}  // namespace bitfold
