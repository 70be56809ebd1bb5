// The models that cut a word into the tokens of a vocabulary.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/description.h"
#include "text/trie.h"

namespace bitfold {

/// Appends the ids of a word that is not empty.
using SubwordModel = std::function<void(std::string_view word, std::vector<int32_t>& ids)>;

/// Each takes the "model" of a tokenizer.json.
SubwordModel make_subword_model(const Description& model);
SubwordModel make_bpe(const Description& model);
SubwordModel make_unigram(const Description& model);

/// The tokens of a model's "vocab" and their ids.
Trie vocabulary_of(const Description& model);

/// Appends the tokens "<0x00>" to "<0xFF>" for the bytes of `text`, if the vocabulary has them all.
bool append_byte_tokens(std::string_view text, const Trie& vocabulary, std::vector<int32_t>& ids);

/// The unknown token, which is to stand for `text`. Rejects the text if there is none.
int32_t unknown_id(std::optional<int32_t> id, std::string_view text);

}  // namespace bitfold
