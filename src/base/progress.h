#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace bitfold {

/// Hears that `done` of a stage's `total` units are finished: first with 0, last with `total`.
using Progress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

inline void ignore_progress(std::string_view /*stage*/, int64_t /*done*/, int64_t /*total*/) {}

}  // namespace bitfold
