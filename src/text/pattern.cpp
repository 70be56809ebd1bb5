#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// Spells out \w and \s as Unicode defines them. PCRE2's \w lacks marks, and so the vowels of
/// Hindi.
std::string with_unicode_classes(std::string_view expression) {
  constexpr std::string_view kWord =
      R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}\x{24B6}-\x{24E9})"
      R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";
  constexpr std::string_view kSpace = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < expression.size(); ++i) {
    if (expression[i] != '\\' || i + 1 == expression.size()) {
      in_class = expression[i] == '[' || (in_class && expression[i] != ']');
      result += expression[i];
      continue;
    }
    const char name = expression[++i];
    const std::string_view members = name == 'w' || name == 'W' ? kWord : kSpace;
    if (name == 'w' || name == 's') {
      result += in_class ? std::string(members) : fmt::format("[{}]", members);
    } else if ((name == 'W' || name == 'S') && !in_class) {
      result += fmt::format("[^{}]", members);
    } else {
      result += expression.substr(i - 1, 2);
    }
  }
  return result;
}

std::string regex_error(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::vector<std::string_view> regex_matches(const pcre2_code* code, std::string_view text) {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> found(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<std::string_view> matches;
  for (size_t from = 0; from <= text.size() && !text.empty();) {
    const auto search = [&](uint32_t options) {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK | options, found.get(), nullptr);
    };
    const uint32_t options = matches.empty() ? 0 : PCRE2_NOTEMPTY_ATSTART;
    int status = search(options);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(options | PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) bad_input("the tokenizer's regular expression failed: {}", regex_error(status));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(found.get());
    matches.push_back(text.substr(ends[0], ends[1] - ends[0]));
    from = ends[1];
  }
  return matches;
}

}  // namespace

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<std::string_view> matches;
    for (size_t at = text.find(literal); at != std::string_view::npos && !literal.empty();
         at = text.find(literal, at + literal.size())) {
      matches.push_back(text.substr(at, literal.size()));
    }
    return matches;
  };
}

Pattern character_pattern(bool (*test)(char32_t)) {
  return [test](std::string_view text) {
    std::vector<std::string_view> matches;
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      if (test(code)) matches.push_back(bytes);
    });
    return matches;
  };
}

Pattern regex_pattern(std::string_view expression) {
  const std::string source = with_unicode_classes(expression);
  int status = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &status,
                    &offset, nullptr),
      pcre2_code_free);
  if (!code) bad_input("the regular expression '{}': {}", expression, regex_error(status));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // Where it fails, matching is only slower.
  return [code](std::string_view text) { return regex_matches(code.get(), text); };
}

std::string replace_matches(std::string_view text, const Pattern& pattern,
                            std::string_view replacement) {
  std::string result;
  const char* done = text.data();
  for (const std::string_view match : pattern(text)) {
    result.append(done, match.data()).append(replacement);
    done = match.data() + match.size();
  }
  return result.append(done, text.data() + text.size());
}

}  // namespace bitfold
