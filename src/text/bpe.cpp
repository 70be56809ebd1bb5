// Byte-pair encoding: a word starts as characters, and neighbours merge in the order of their rank.
#include <algorithm>
#include <queue>
#include <span>
#include <unordered_map>

#include "base/error.h"
#include "text/subwords.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// A merge is written as "left right" or as a pair.
std::pair<std::string_view, std::string_view> halves_of(const Description& merge) {
  if (merge.is_array()) return {string_of(merge.at(0)), string_of(merge.at(1))};
  const std::string_view text = string_of(merge);
  const size_t space = text.find(' ');
  if (space == std::string_view::npos) bad_input("the merge '{}' is not two tokens", text);
  return {text.substr(0, space), text.substr(space + 1)};
}

class BytePairs {
 public:
  explicit BytePairs(const Description& model)
      : vocabulary_(vocabulary_of(model)),
        prefix_(member_or<std::string>(model, "continuing_subword_prefix", "")),
        suffix_(member_or<std::string>(model, "end_of_word_suffix", "")),
        has_unknown_(!member(model, "unk_token").is_null()),
        unknown_(vocabulary_.find(member_or<std::string>(model, "unk_token", ""))),
        fuses_unknown_(member_or(model, "fuse_unk", false)),
        byte_fallback_(member_or(model, "byte_fallback", false)),
        prefers_whole_words_(member_or(model, "ignore_merges", false)) {
    if (member_or(model, "dropout", 0.0) != 0) {
      bad_input("BPE dropout is not supported, since it makes the ids random; set it to null");
    }
    merges_.reserve(model.at("merges").size());
    int32_t rank = 0;
    for (const Description& merge : model.at("merges")) {
      const auto [left, right] = halves_of(merge);
      const std::string_view tail = right.substr(std::min(prefix_.size(), right.size()));
      merges_[key_of(known_id(left), known_id(right))] = {rank++,
                                                          known_id(std::string(left).append(tail))};
    }
  }

  void operator()(std::string_view word, std::vector<int32_t>& ids) const {
    if (const auto whole = prefers_whole_words_ ? vocabulary_.find(word) : std::nullopt) {
      ids.push_back(*whole);
      return;
    }
    const size_t first = ids.size();
    append_characters(word, ids);
    merge_all(std::span(ids).subspan(first));
    ids.erase(std::remove(ids.begin() + first, ids.end(), kMergedAway), ids.end());
  }

 private:
  static constexpr int32_t kMergedAway = -1;

  struct Merge {
    int32_t rank;
    int32_t id;
  };

  static uint64_t key_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  int32_t known_id(std::string_view token) const {
    const std::optional<int32_t> id = vocabulary_.find(token);
    if (!id) bad_input("a merge needs the token '{}', which the vocabulary lacks", token);
    return *id;
  }

  void append_characters(std::string_view word, std::vector<int32_t>& ids) const {
    std::optional<int32_t> pending;  // An unknown token, which the next may fuse with.
    std::string token;
    for_each_character(word, [&](char32_t, std::string_view bytes) {
      token.assign(bytes.begin() == word.begin() ? std::string_view() : prefix_).append(bytes);
      if (bytes.end() == word.end()) token += suffix_;
      if (const std::optional<int32_t> id = vocabulary_.find(token)) {
        if (pending) ids.push_back(*pending);
        pending.reset();
        ids.push_back(*id);
      } else if (!(byte_fallback_ && append_byte_tokens(token, vocabulary_, ids)) && has_unknown_) {
        if (pending && !fuses_unknown_) ids.push_back(*pending);
        pending = unknown_id(unknown_, bytes);
      }
    });
    if (pending) ids.push_back(*pending);
  }

  /// A merged token takes the place of its left half.
  void merge_all(std::span<int32_t> ids) const {
    const auto count = static_cast<int32_t>(ids.size());
    struct Neighbours {
      int32_t before;
      int32_t after;
    };
    std::vector<Neighbours> links(count);
    for (int32_t i = 0; i < count; ++i) links[i] = {i - 1, i + 1};
    const auto merge_at = [&](int32_t left) -> const Merge* {
      if (left < 0 || links[left].after == count) return nullptr;
      const auto found = merges_.find(key_of(ids[left], ids[links[left].after]));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<int32_t, int32_t>;  // The rank and the place.
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](int32_t left) {
      if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
    };
    for (int32_t i = 0; i < count; ++i) offer(i);

    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;
      const int32_t right = links[left].after;
      ids[left] = merge->id;
      ids[right] = kMergedAway;
      links[left].after = links[right].after;
      if (links[left].after < count) links[links[left].after].before = left;
      offer(links[left].before);
      offer(left);
    }
  }

  Trie vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::string prefix_;
  std::string suffix_;
  /// Without one, characters that the vocabulary lacks are left out.
  bool has_unknown_;
  std::optional<int32_t> unknown_;
  bool fuses_unknown_;
  bool byte_fallback_;
  bool prefers_whole_words_;
};

}  // namespace

SubwordModel make_bpe(const Description& model) {
  return BytePairs(model);
}

}  // namespace bitfold
