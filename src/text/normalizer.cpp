#include "text/normalizer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "text/base64.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

using CodeRange = std::pair<char32_t, char32_t>;

bool in_ranges(char32_t code, std::initializer_list<CodeRange> ranges) {
  return std::ranges::any_of(
      ranges, [&](const CodeRange& range) { return code >= range.first && code <= range.second; });
}

/// Removes some characters, and turns some of the others into spaces.
Normalizer cleaner(bool (*removes)(char32_t), bool (*blanks)(char32_t) = nullptr) {
  return [=](std::string_view text) {
    std::string clean;
    clean.reserve(text.size());
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      if (!removes(code)) clean += blanks != nullptr && blanks(code) ? " " : bytes;
    });
    return clean;
  };
}

Normalizer normal_form(NormalForm form) {
  return [form](std::string_view text) { return in_normal_form(text, form); };
}

Normalizer chain(std::vector<Normalizer> steps) {
  return [steps = std::move(steps)](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) result = step(result);
    return result;
  };
}

std::string space_ideographs(std::string_view text) {
  std::string spaced;
  spaced.reserve(text.size());
  for_each_character(text, [&](char32_t code, std::string_view bytes) {
    const bool ideograph = code >= 0x3400 && in_ranges(code, {{0x3400, 0x4DBF},
                                                              {0x4E00, 0x9FFF},
                                                              {0xF900, 0xFAFF},
                                                              {0x20000, 0x2A6DF},
                                                              {0x2A700, 0x2B81F},
                                                              {0x2B920, 0x2CEAF},
                                                              {0x2F800, 0x2FA1F}});
    if (ideograph) spaced += ' ';
    spaced += bytes;
    if (ideograph) spaced += ' ';
  });
  return spaced;
}

Normalizer bert_normalizer(const Description& step) {
  std::vector<Normalizer> steps;
  const auto is_noise = [](char32_t code) {
    return code == 0xFFFD || (is_invisible(code) && code != '\t' && code != '\n' && code != '\r');
  };
  if (member_or(step, "clean_text", true)) steps.push_back(cleaner(is_noise, is_white_space));
  if (member_or(step, "handle_chinese_chars", true)) steps.emplace_back(space_ideographs);
  const bool lowercase = member_or(step, "lowercase", true);
  if (member_or(step, "strip_accents", lowercase)) {
    steps.push_back(normal_form(NormalForm::kNfd));
    steps.push_back(cleaner(is_nonspacing_mark));
  }
  if (lowercase) steps.emplace_back(in_lower_case);
  return chain(std::move(steps));
}

Normalizer nmt_normalizer() {
  const auto removes = [](char32_t code) {
    return in_ranges(code, {{1, 8}, {11, 11}, {14, 31}, {0x7F, 0x7F}, {0x8F, 0x8F}, {0x9F, 0x9F}});
  };
  const auto blanks = [](char32_t code) {
    return in_ranges(code, {{9, 13}, {0x200B, 0x200F}, {0x2028, 0x2029}}) || code == 0x1680 ||
           code == 0x2581 || code == 0xFEFF || code == 0xFFFD;
  };
  return cleaner(removes, blanks);
}

/// SentencePiece's table of replacements: the size of a double-array trie, the trie, and the
/// strings that its leaves point to.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes) {
    uint32_t size = 0;
    if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
    if (size < sizeof size || size > bytes.size() - sizeof size) damaged();
    units_.resize(size / sizeof size);
    std::memcpy(units_.data(), bytes.data() + sizeof size, units_.size() * sizeof size);
    replacements_ = bytes.substr(sizeof size + size);
    if (valid_utf8_length(replacements_) != replacements_.size()) damaged();
  }

  std::string operator()(std::string_view text) const {
    constexpr size_t kLongestCluster = 5;
    std::string result;
    for (const std::string_view cluster : graphemes_of(text)) {
      if (const auto whole = cluster.size() <= kLongestCluster ? find(cluster) : std::nullopt) {
        result += *whole;
        continue;
      }
      for_each_character(cluster, [&](char32_t, std::string_view bytes) {
        result += find(bytes).value_or(bytes);
      });
    }
    return result;
  }

 private:
  [[noreturn]] static void damaged() { bad_input("the precompiled character map is damaged"); }

  uint32_t unit(size_t place) const {
    if (place >= units_.size()) damaged();
    return units_[place];
  }

  /// The replacement of the shortest prefix that has one. As in `tokenizers`, it stands for all of
  /// `key`.
  std::optional<std::string_view> find(std::string_view key) const {
    const auto offset = [](uint32_t word) { return (word >> 10) << ((word & 0x200) >> 6); };
    size_t place = offset(unit(0));
    for (const char byte : key.substr(0, key.find('\0'))) {
      const auto label = static_cast<uint8_t>(byte);
      const uint32_t word = unit(place ^= label);
      if ((word & 0x800000FF) != label) break;
      place ^= offset(word);
      if ((word & 0x100) == 0) continue;
      const size_t start = unit(place) & 0x7FFFFFFF;
      if (start > replacements_.size() || (replacements_[start] & 0xC0) == 0x80) damaged();
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

Normalizer normalizer_step(const Description& step) {
  const std::string_view type = string_of(step.at("type"));
  constexpr std::array<std::string_view, 4> kForms{"NFC", "NFD", "NFKC", "NFKD"};
  if (const auto* form = std::ranges::find(kForms, type); form != kForms.end()) {
    return normal_form(static_cast<NormalForm>(form - kForms.begin()));
  }
  if (type == "BertNormalizer") return bert_normalizer(step);
  if (type == "Lowercase") return in_lower_case;
  if (type == "StripAccents") return cleaner(is_mark);
  if (type == "Nmt") return nmt_normalizer();
  if (type == "ByteLevel") return as_byte_characters;
  if (type == "Precompiled") {
    const std::string map = from_base64(member_or<std::string>(step, "precompiled_charsmap", ""));
    return map.empty() ? chain({}) : CharacterMap(map);
  }
  if (type == "Replace") {
    return [pattern = pattern_of(step), content = step.at("content").get<std::string>()](
               std::string_view text) { return replace_matches(text, pattern, content); };
  }
  if (type == "Prepend") {
    return [prefix = step.at("prepend").get<std::string>()](std::string_view text) {
      return text.empty() ? std::string() : std::string(prefix).append(text);
    };
  }
  if (type == "Strip") {
    return [left = member_or(step, "strip_left", true),
            right = member_or(step, "strip_right", true)](std::string_view text) {
      if (left) text = without_leading_space(text);
      return std::string(right ? without_trailing_space(text) : text);
    };
  }
  bad_input("the normalizer '{}' is not supported", type);
}

}  // namespace

Normalizer make_normalizer(const Description& stage) {
  std::vector<Normalizer> steps;
  for (const Description* step : steps_of(stage, "normalizers")) {
    steps.push_back(normalizer_step(*step));
  }
  return chain(std::move(steps));
}

}  // namespace bitfold
