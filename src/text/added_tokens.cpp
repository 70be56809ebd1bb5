#include "text/added_tokens.h"

#include "text/unicode.h"

namespace bitfold {
namespace {

/// Whether a letter, a digit or their like ends `before` or starts `after`.
bool touches_word(std::string_view before, std::string_view after) {
  static const Pattern word = regex_pattern(R"(\w)");
  if (!before.empty()) before.remove_prefix(before.size() - last_character(before).length);
  if (!after.empty()) after = after.substr(0, first_character(after).length);
  return !word(before).empty() || !word(after).empty();
}

}  // namespace

AddedTokens::AddedTokens(const Description& tokens, const Normalizer& normalizer) {
  std::vector<std::string> contents;
  for (const Description& token : tokens) {
    if (member_or(token, "normalized", false) != (normalizer != nullptr)) continue;
    const std::string_view content = string_of(token.at("content"));
    contents.push_back(normalizer ? normalizer(content) : std::string(content));
    tokens_.push_back({id_of(token.at("id")), member_or(token, "single_word", false),
                       member_or(token, "lstrip", false), member_or(token, "rstrip", false)});
  }
  std::vector<Trie::Entry> entries(contents.size());
  for (size_t i = 0; i < contents.size(); ++i) entries[i] = {contents[i], i};
  contents_ = Trie(std::move(entries));
}

std::vector<AddedTokens::Part> AddedTokens::split(std::string_view text) const {
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t start = 0; start < text.size() && !tokens_.empty();) {
    const auto [length, index] = contents_.longest_prefix(text.substr(start));
    if (length == 0) {
      ++start;
      continue;
    }
    const Token& token = tokens_[index];
    std::string_view before = text.substr(0, start);
    std::string_view after = text.substr(start += length);
    if (token.whole_word && touches_word(before, after)) continue;
    if (token.takes_space_before) before = without_trailing_space(before);
    if (token.takes_space_after) after = without_leading_space(after);
    if (before.size() > done) parts.push_back({before.substr(done)});
    parts.push_back({{}, token.id});
    done = text.size() - after.size();
  }
  if (done < text.size()) parts.push_back({text.substr(done)});
  return parts;
}

}  // namespace bitfold
