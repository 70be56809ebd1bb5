// Figures and names, as a person wants to read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace bitfold {

/// Writes control characters and bytes that are not UTF-8 as in "\x1b", so that a name from a file
/// cannot drive the terminal.
std::string printable(std::string_view text);

/// A name that is too long for a table loses its middle, since names differ at both ends.
std::string short_name(std::string_view name);

/// As in "9,228,362".
std::string count_text(int64_t count);
/// As in "1 sample" and "2,000 samples".
std::string count_text(int64_t count, std::string_view noun);
/// As in "812 B" and "8.87 MiB".
std::string bytes_text(int64_t bytes);
/// With three significant digits or more, as in "0.0412 ms" and "292 ms".
std::string milliseconds_text(double milliseconds);
/// As in "7 s", "2 min 05 s" and "1 h 20 min".
std::string duration_text(double seconds);

}  // namespace bitfold
