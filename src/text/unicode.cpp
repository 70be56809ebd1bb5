#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "base/error.h"

namespace bitfold {
namespace {

const utf8proc_uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

}  // namespace

Character first_character(std::string_view text) {
  if ((text[0] & 0x80) == 0) return {static_cast<char32_t>(text[0]), 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(unsigned_bytes(text), std::ssize(text), &code);
  if (length < 0) return {0xFFFD, 1};
  return {static_cast<char32_t>(code), static_cast<size_t>(length)};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return first_character(text.substr(start));
}

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

size_t valid_utf8_length(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const Character character = first_character(text.substr(length));
    if (character.code >= 0x80 && character.length == 1) break;
    length += character.length;
  }
  return length;
}

bool is_white_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_punctuation(char32_t code) {
  if (code >= 0x80) return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
  const bool letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
  return code > ' ' && code < 0x7F && !letter && (code < '0' || code > '9');
}

bool is_numeric(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(char32_t code) {
  return code >= 0x80 && in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_nonspacing_mark(char32_t code) {
  return code >= 0x80 && in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool is_invisible(char32_t code) {
  if (code < 0x80) return code < ' ' || code == 0x7F;
  return in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text).code)) {
    text.remove_prefix(first_character(text).length);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text).code)) {
    text.remove_suffix(last_character(text).length);
  }
  return text;
}

std::string in_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) {
    return std::string(text);
  }
  const bool composed = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const int options = UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(unsigned_bytes(text), std::ssize(text), &mapped,
                                               static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (length < 0) bad_input("cannot normalize the text: {}", utf8proc_errmsg(length));
  return {reinterpret_cast<const char*>(mapped), static_cast<size_t>(length)};
}

std::string in_lower_case(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  for_each_character(text, [&](char32_t code, std::string_view bytes) {
    if (code < 0x80) {
      lower += code >= 'A' && code <= 'Z' ? static_cast<char>(code | 0x20) : bytes[0];
      return;
    }
    append_character(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    if (code == 0x130) append_character(lower, 0x307);  // The one that becomes two.
  });
  return lower;
}

std::vector<std::string_view> graphemes_of(std::string_view text) {
  std::vector<std::string_view> clusters;
  utf8proc_int32_t state = 0;
  utf8proc_int32_t before = 0;
  for_each_character(text, [&](char32_t character, std::string_view bytes) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    if (clusters.empty() || utf8proc_grapheme_break_stateful(before, code, &state)) {
      clusters.push_back(bytes);
    } else {
      clusters.back() = {clusters.back().data(), clusters.back().size() + bytes.size()};
    }
    before = code;
  });
  return clusters;
}

std::string as_byte_characters(std::string_view text) {
  static const std::array<std::string, 256> characters = [] {
    std::array<std::string, 256> table;
    char32_t substitute = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      append_character(table[byte], printable ? byte : substitute++);
    }
    return table;
  }();
  std::string mapped;
  for (const char byte : text) mapped += characters[byte & 0xFF];
  return mapped;
}

}  // namespace bitfold
