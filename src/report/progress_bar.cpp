#include "report/progress_bar.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/wording.h"

namespace bitfold {
namespace {

constexpr auto kRedrawEvery = std::chrono::milliseconds(100);
constexpr auto kFirstLineAfter = std::chrono::seconds(1);
constexpr auto kLineEvery = std::chrono::seconds(5);
constexpr int64_t kBarWidth = 24;
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

void ProgressBar::update(std::string_view stage, int64_t done, int64_t total,
                         Clock::time_point now) {
  if (done == 0 || stage != stage_) {
    erase();
    stage_ = stage;
    started_ = now;
    next_ = now + (terminal_ ? kRedrawEvery : kFirstLineAfter);
  }
  if (done >= total) {
    erase();
  } else if (done > 0 && now >= next_) {
    draw(done, total, std::chrono::duration<double>(now - started_).count());
    next_ = now + (terminal_ ? kRedrawEvery : kLineEvery);
  }
}

void ProgressBar::draw(int64_t done, int64_t total, double seconds) {
  const double left = seconds * static_cast<double>(total - done) / static_cast<double>(done);
  const std::string figures =
      fmt::format("{} of {}, {} left", count_text(done), count_text(total), duration_text(left));
  std::string bar(kBarWidth, '-');
  std::fill_n(bar.begin(), kBarWidth * done / total, '#');
  const std::string line = terminal_ ? fmt::format("{}{} [{}] {}", kEraseLine, stage_, bar, figures)
                                     : fmt::format("{}: {}\n", stage_, figures);
  std::fputs(line.c_str(), stream_);
  drawn_ = terminal_;
}

void ProgressBar::erase() {
  if (drawn_) std::fputs(kEraseLine, stream_);
  drawn_ = false;
}

}  // namespace bitfold
