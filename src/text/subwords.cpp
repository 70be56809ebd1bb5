#include "text/subwords.h"

#include "base/error.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// Takes the longest token that fits, again and again. A word that gets stuck is unknown as a
/// whole.
class WordPiece {
 public:
  explicit WordPiece(const Description& model)
      : vocabulary_(vocabulary_of(model)),
        continuations_(vocabulary_.branch(string_of(model.at("continuing_subword_prefix")))),
        unknown_(vocabulary_.find(string_of(model.at("unk_token")))),
        longest_word_(model.at("max_input_chars_per_word").get<size_t>()) {}

  void operator()(std::string_view word, std::vector<int32_t>& ids) const {
    const size_t before = ids.size();
    if (!is_too_long(word) && append_pieces(word, ids)) return;
    ids.resize(before);
    ids.push_back(unknown_id(unknown_, word));
  }

 private:
  bool is_too_long(std::string_view word) const {
    if (word.size() <= longest_word_) return false;
    size_t characters = 0;
    for_each_character(word, [&](char32_t, std::string_view) { ++characters; });
    return characters > longest_word_;
  }

  bool append_pieces(std::string_view word, std::vector<int32_t>& ids) const {
    for (std::optional<Trie::Branch> from = 0; from && !word.empty(); from = continuations_) {
      const auto [length, id] = vocabulary_.longest_prefix(word, *from);
      if (length == 0) break;
      ids.push_back(id);
      word.remove_prefix(length);
    }
    return word.empty();
  }

  Trie vocabulary_;
  std::optional<Trie::Branch> continuations_;
  std::optional<int32_t> unknown_;
  size_t longest_word_;
};

SubwordModel make_word_level(const Description& model) {
  Trie vocabulary = vocabulary_of(model);
  const std::optional<int32_t> unknown = vocabulary.find(string_of(model.at("unk_token")));
  return [=, vocabulary = std::move(vocabulary)](std::string_view word, std::vector<int32_t>& ids) {
    const std::optional<int32_t> id = vocabulary.find(word);
    ids.push_back(id ? *id : unknown_id(unknown, word));
  };
}

/// Older files do not name their model.
std::string_view model_type(const Description& model) {
  if (model.contains("type")) return string_of(model.at("type"));
  if (model.contains("merges")) return "BPE";
  if (model.at("vocab").is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

}  // namespace

SubwordModel make_subword_model(const Description& model) {
  const std::string_view type = model_type(model);
  if (type == "WordPiece") return WordPiece(model);
  if (type == "BPE") return make_bpe(model);
  if (type == "Unigram") return make_unigram(model);
  if (type == "WordLevel") return make_word_level(model);
  bad_input("the model '{}' is not supported", type);
}

Trie vocabulary_of(const Description& model) {
  const Description& tokens = model.at("vocab");
  std::vector<Trie::Entry> entries;
  entries.reserve(tokens.size());
  for (auto token = tokens.begin(); token != tokens.end(); ++token) {
    if (tokens.is_array()) {
      entries.emplace_back(string_of(token->at(0)), entries.size());
    } else {
      entries.emplace_back(token.key(), id_of(*token));
    }
  }
  return Trie(std::move(entries));
}

bool append_byte_tokens(std::string_view text, const Trie& vocabulary, std::vector<int32_t>& ids) {
  const size_t before = ids.size();
  for (const char byte : text) {
    const std::optional<int32_t> id = vocabulary.find(fmt::format("<0x{:02X}>", byte & 0xFF));
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

int32_t unknown_id(std::optional<int32_t> id, std::string_view text) {
  if (!id) bad_input("the tokenizer has no token for '{}', and no unknown token", text);
  return *id;
}

}  // namespace bitfold
