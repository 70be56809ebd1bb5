// Characters of UTF-8 text, classified as the `tokenizers` package classifies them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

struct Character {
  char32_t code = 0;
  /// In bytes.
  size_t length = 1;
};

/// Of text that is not empty. A byte that starts no character counts as U+FFFD.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
void append_character(std::string& text, char32_t code);

/// Calls `visit(code, bytes)` for each character.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Character character = first_character(text);
    visit(character.code, text.substr(0, character.length));
    text.remove_prefix(character.length);
  }
}

/// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_length(std::string_view text);

bool is_white_space(char32_t code);
/// Unicode's, and all of ASCII's symbols.
bool is_punctuation(char32_t code);
bool is_numeric(char32_t code);
bool is_mark(char32_t code);
bool is_nonspacing_mark(char32_t code);
/// Control, format and private-use characters.
bool is_invisible(char32_t code);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string in_normal_form(std::string_view text, NormalForm form);
/// Character by character, with no regard to context.
std::string in_lower_case(std::string_view text);
/// The extended grapheme clusters.
std::vector<std::string_view> graphemes_of(std::string_view text);

/// Each byte as the printable character that stands for it in a byte-level vocabulary.
std::string as_byte_characters(std::string_view text);

}  // namespace bitfold
