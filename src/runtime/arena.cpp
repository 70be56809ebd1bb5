#include "runtime/arena.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace bitfold {

ArenaLayout lay_out_arena(std::span<const Lifetime> blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return blocks[a].bytes > blocks[b].bytes; });

  ArenaLayout layout{std::vector<int64_t>(blocks.size())};
  std::vector<size_t> placed;  // By offset.
  for (const size_t index : order) {
    const Lifetime& block = blocks[index];
    int64_t offset = 0;
    for (const size_t other : placed) {
      if (blocks[other].last_step < block.first_step ||
          blocks[other].first_step > block.last_step) {
        continue;
      }
      if (offset + block.bytes <= layout.offsets[other]) break;
      offset = std::max(offset, round_up(layout.offsets[other] + blocks[other].bytes, 64));
    }
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, offset + block.bytes);
    const auto is_below = [&](size_t other) { return layout.offsets[other] <= offset; };
    placed.insert(std::partition_point(placed.begin(), placed.end(), is_below), index);
  }
  return layout;
}

}  // namespace bitfold
