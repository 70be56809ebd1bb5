#include "report/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace bitfold {
namespace {

/// The length of the character at the front, or 0 if it is a control character or not UTF-8.
size_t printable_length(std::string_view text) {
  const int lead = text[0] & 0xFF;
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const size_t length = 2 + size_t{lead >= 0xE0} + size_t{lead >= 0xF0};
  if (lead < 0xC0 || lead > 0xF4 || length > text.size()) return 0;
  int code = lead & (0x7F >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  // Two-byte codes below 0xA0 are overlong, or the C1 controls.
  constexpr std::array kLeast{0xA0, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code >= kLeast[length - 2] && code <= 0x10FFFF && !surrogate && !reorders ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", text[0] & 0xFF);
    result += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string short_name(std::string_view name) {
  constexpr size_t kHead = 16;
  constexpr size_t kTail = 29;
  constexpr std::string_view kGap = "...";
  std::vector<size_t> starts;
  for (size_t i = 0; i < name.size(); i += std::max<size_t>(printable_length(name.substr(i)), 1)) {
    starts.push_back(i);
  }
  if (starts.size() <= kHead + kGap.size() + kTail) return std::string(name);
  return fmt::format("{}{}{}", name.substr(0, starts[kHead]), kGap,
                     name.substr(starts[starts.size() - kTail]));
}

std::string count_text(int64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", count_text(count / 1000), count % 1000);
}

std::string count_text(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count_text(count), noun, count == 1 ? "" : "s");
}

std::string bytes_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 0x1p10) return fmt::format("{} B", bytes);
  if (size < 0x1p20) return fmt::format("{:.1f} KiB", size / 0x1p10);
  if (size < 0x1p30) return fmt::format("{:.2f} MiB", size / 0x1p20);
  return fmt::format("{:.2f} GiB", size / 0x1p30);
}

std::string milliseconds_text(double milliseconds) {
  const double magnitude = std::floor(std::log10(std::clamp(milliseconds, 0.01, 100.0)));
  return fmt::format("{:.{}f} ms", milliseconds, 2 - static_cast<int>(magnitude));
}

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(std::ceil(seconds));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace bitfold
