#include "text/pre_tokenizer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// What becomes of a delimiter.
enum class Delimiters { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Delimiters delimiters_of(const Description& step) {
  constexpr std::array<std::string_view, 5> kNames{"Removed", "Isolated", "MergedWithPrevious",
                                                   "MergedWithNext", "Contiguous"};
  const auto name = member_or<std::string>(step, "behavior", "Isolated");
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) bad_input("the split behaviour '{}' is not supported", name);
  return static_cast<Delimiters>(found - kNames.begin());
}

bool joins_previous(Delimiters rule, bool after_delimiter, bool delimiter) {
  switch (rule) {
    case Delimiters::kMergedWithPrevious:
      return delimiter && !after_delimiter;
    case Delimiters::kMergedWithNext:
      return after_delimiter && !delimiter;
    case Delimiters::kContiguous:
      return delimiter == after_delimiter;
    default:
      return false;
  }
}

/// The matches are the delimiters or, if `inverted`, what lies between them.
PreTokenizer splitter(Pattern pattern, Delimiters rule, bool inverted = false) {
  return [=, pattern = std::move(pattern)](const Word& word, std::vector<Word>& words) {
    size_t begin = 0;
    size_t end = 0;
    bool after_delimiter = false;
    const auto finish_word = [&] {
      if (end > begin && !(after_delimiter && rule == Delimiters::kRemoved)) {
        words.push_back({word.text.substr(begin, end - begin), word.leads && begin == 0});
      }
      begin = end;
    };
    const auto advance = [&](size_t to, bool delimiter) {
      if (!joins_previous(rule, after_delimiter, delimiter)) finish_word();
      end = to;
      after_delimiter = delimiter;
    };
    for (const std::string_view match : pattern(word.text)) {
      const auto start = static_cast<size_t>(match.data() - word.text.data());
      if (start > end) advance(start, inverted);
      advance(start + match.size(), !inverted);
    }
    if (end < word.text.size()) advance(word.text.size(), inverted);
    finish_word();
  };
}

PreTokenizer in_turn(std::vector<PreTokenizer> steps) {
  return [steps = std::move(steps)](const Word& word, std::vector<Word>& words) {
    std::vector<Word> parts{word};
    for (const PreTokenizer& step : steps) {
      std::vector<Word> finer;
      finer.reserve(parts.size());
      for (const Word& part : parts) step(part, finer);
      parts = std::move(finer);
    }
    std::ranges::move(parts, std::back_inserter(words));
  };
}

PreTokenizer split_at_spaces() {
  return splitter(character_pattern(is_white_space), Delimiters::kRemoved);
}

PreTokenizer byte_level(const Description& step) {
  std::vector<PreTokenizer> steps;
  if (member_or(step, "add_prefix_space", true)) {
    steps.emplace_back([](const Word& word, std::vector<Word>& words) {
      words.push_back({word.text.starts_with(' ') ? word.text : " " + word.text, word.leads});
    });
  }
  if (member_or(step, "use_regex", true)) {
    constexpr std::string_view kWords =
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    steps.push_back(splitter(regex_pattern(kWords), Delimiters::kIsolated));
  }
  steps.emplace_back([](const Word& word, std::vector<Word>& words) {
    words.push_back({as_byte_characters(word.text), word.leads});
  });
  return in_turn(std::move(steps));
}

PreTokenizer metaspace(const Description& step) {
  const auto mark = step.at("replacement").get<std::string>();
  const auto scheme = member_or<std::string>(
      step, "prepend_scheme", member_or(step, "add_prefix_space", true) ? "always" : "never");
  const PreTokenizer mark_spaces = [=, space = literal_pattern(" ")](const Word& word,
                                                                     std::vector<Word>& words) {
    std::string text = replace_matches(word.text, space, mark);
    const bool prepends = scheme == "always" || (scheme == "first" && word.leads);
    if (prepends && !text.starts_with(mark)) text.insert(0, mark);
    if (!text.empty()) words.push_back({std::move(text), word.leads});
  };
  if (!member_or(step, "split", true)) return in_turn({mark_spaces});
  return in_turn({mark_spaces, splitter(literal_pattern(mark), Delimiters::kMergedWithNext)});
}

PreTokenizer pre_tokenizer_step(const Description& step) {
  const std::string_view type = string_of(step.at("type"));
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "WhitespaceSplit") return split_at_spaces();
  if (type == "Whitespace") {
    return splitter(regex_pattern(R"(\w+|[^\w\s]+)"), Delimiters::kRemoved, true);
  }
  if (type == "Punctuation" || type == "BertPreTokenizer") {
    PreTokenizer punctuation = splitter(character_pattern(is_punctuation), delimiters_of(step));
    return type == "Punctuation" ? punctuation : in_turn({split_at_spaces(), punctuation});
  }
  if (type == "Digits") {
    const bool alone = member_or(step, "individual_digits", false);
    return splitter(character_pattern(is_numeric),
                    alone ? Delimiters::kIsolated : Delimiters::kContiguous);
  }
  if (type == "CharDelimiterSplit") {
    return splitter(literal_pattern(step.at("delimiter").get<std::string>()), Delimiters::kRemoved);
  }
  if (type == "Split") {
    return splitter(pattern_of(step), delimiters_of(step), member_or(step, "invert", false));
  }
  bad_input("the pre-tokenizer '{}' is not supported", type);
}

}  // namespace

PreTokenizer make_pre_tokenizer(const Description& stage) {
  std::vector<PreTokenizer> steps;
  for (const Description* step : steps_of(stage, "pretokenizers")) {
    steps.push_back(pre_tokenizer_step(*step));
  }
  return in_turn(std::move(steps));
}

}  // namespace bitfold
