// The unigram model: of all the ways to cut a word, the one whose tokens' scores have the best sum.
#include <algorithm>

#include "base/error.h"
#include "text/subwords.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

class Unigram {
 public:
  explicit Unigram(const Description& model)
      : vocabulary_(vocabulary_of(model)),
        byte_fallback_(member_or(model, "byte_fallback", false)) {
    constexpr double kUnknownPenalty = 10;
    const Description& tokens = model.at("vocab");
    if (!tokens.is_array() || tokens.empty()) bad_input("the vocabulary is not a list of tokens");
    for (const Description& token : tokens) scores_.push_back(token.at(1).get<double>());
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (!member(model, "unk_id").is_null()) unknown_ = id_of(model.at("unk_id"));
  }

  void operator()(std::string_view word, std::vector<int32_t>& ids) const {
    const std::vector<Cut> cuts = best_cuts(word);
    std::vector<std::string_view> pieces;
    for (size_t end = word.size(); end > 0;) {
      size_t start = cuts[end].start;
      while (cuts[end].id == unknown_ && start > 0 && cuts[start].id == unknown_) {
        start = cuts[start].start;
      }
      pieces.push_back(word.substr(start, end - start));
      end = start;
    }
    std::ranges::reverse(pieces);
    for (const std::string_view piece : pieces) {
      if (const std::optional<int32_t> id = vocabulary_.find(piece)) {
        ids.push_back(*id);
      } else if (!byte_fallback_ || !append_byte_tokens(piece, vocabulary_, ids)) {
        ids.push_back(unknown_id(unknown_, piece));
      }
    }
  }

 private:
  /// The last token of the best way to a byte of the word.
  struct Cut {
    double score = 0;
    size_t start = 0;
    int32_t id = -1;
  };

  std::vector<Cut> best_cuts(std::string_view word) const {
    std::vector<Cut> cuts(word.size() + 1);
    for_each_character(word, [&](char32_t, std::string_view character) {
      const auto start = static_cast<size_t>(character.data() - word.data());
      const auto offer = [&](size_t length, int32_t id, double score) {
        Cut& cut = cuts[start + length];
        score += cuts[start].score;
        if (cut.id < 0 || score > cut.score) cut = {score, start, id};
      };
      bool known = false;
      vocabulary_.for_each_prefix(word.substr(start), 0, [&](size_t length, int32_t id) {
        offer(length, id, scores_[id]);
        known |= length == character.size();
      });
      if (!known) offer(character.size(), unknown_id(unknown_, character), unknown_score_);
    });
    return cuts;
  }

  Trie vocabulary_;
  std::vector<double> scores_;
  std::optional<int32_t> unknown_;
  double unknown_score_ = 0;
  bool byte_fallback_;
};

}  // namespace

SubwordModel make_unigram(const Description& model) {
  return Unigram(model);
}

}  // namespace bitfold
