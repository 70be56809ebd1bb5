#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace bitfold {

/// Shows each stage's progress and the time left: a bar that is redrawn in place on a terminal, or
/// a plain line every few seconds in a log. Work that ends at once shows nothing.
class ProgressBar {
 public:
  using Clock = std::chrono::steady_clock;

  ProgressBar(FILE* stream, bool terminal) : stream_(stream), terminal_(terminal) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// Takes what a Progress hears.
  void update(std::string_view stage, int64_t done, int64_t total,
              Clock::time_point now = Clock::now());

 private:
  void draw(int64_t done, int64_t total, double seconds);
  void erase();

  FILE* stream_;
  bool terminal_;
  std::string stage_;
  Clock::time_point started_;
  Clock::time_point next_;
  bool drawn_ = false;
};

}  // namespace bitfold
