#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace bitfold {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes;
  size_t first_step;
  size_t last_step;
};

struct ArenaLayout {
  /// One for each lifetime, a multiple of 64.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Places blocks so that those in use together do not overlap: the largest first, each at the
/// lowest offset that is free.
ArenaLayout lay_out_arena(std::span<const Lifetime> blocks);

}  // namespace bitfold
