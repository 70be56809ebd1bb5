#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/description.h"
#include "text/normalizer.h"
#include "text/trie.h"

namespace bitfold {

/// Tokens that are found in the text before it is cut into words.
class AddedTokens {
 public:
  /// Plain text that is not empty, or a token.
  struct Part {
    std::string_view text;
    std::optional<int32_t> id;
  };

  /// Of the "added_tokens" of a tokenizer.json, those that are found in normalized text or, with a
  /// null `normalizer`, those that are found in raw text.
  AddedTokens(const Description& tokens, const Normalizer& normalizer);

  std::vector<Part> split(std::string_view text) const;

 private:
  struct Token {
    int32_t id;
    bool whole_word;
    bool takes_space_before;
    bool takes_space_after;
  };

  std::vector<Token> tokens_;
  /// Gives places in `tokens_`.
  Trie contents_;
};

}  // namespace bitfold
