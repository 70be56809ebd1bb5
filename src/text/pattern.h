// What normalizers and pre-tokenizers look for in text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

/// Gives the matches in valid UTF-8 text, in order and without overlap, as views of it.
using Pattern = std::function<std::vector<std::string_view>(std::string_view text)>;

Pattern literal_pattern(std::string literal);
/// Each character that passes the test is a match of its own.
Pattern character_pattern(bool (*test)(char32_t));
/// In Oniguruma's syntax, as far as PCRE2 shares it. Rejects the rest.
Pattern regex_pattern(std::string_view expression);

/// Puts `replacement` in the place of each match.
std::string replace_matches(std::string_view text, const Pattern& pattern,
                            std::string_view replacement);

}  // namespace bitfold
