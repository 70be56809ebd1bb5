#include "text/trie.h"

#include <algorithm>
#include <queue>

namespace bitfold {

Trie::Trie(std::vector<Entry> entries) : forks_(1), labels_(1, '\0') {
  std::ranges::stable_sort(entries, {}, &Entry::first);
  // The entries under each fork that has no children yet, in the order of the forks.
  struct Stretch {
    size_t begin;
    size_t end;
    size_t depth;
  };
  std::queue<Stretch> open({{0, entries.size(), 0}});
  for (Branch fork = 0; !open.empty(); ++fork, open.pop()) {
    auto [next, end, depth] = open.front();
    while (next < end && entries[next].first.size() == depth) {
      forks_[fork].value = entries[next++].second;
    }
    forks_[fork].first_child = forks_.size();
    while (next < end) {
      const size_t begin = next;
      const char label = entries[begin].first[depth];
      while (next < end && entries[next].first[depth] == label) ++next;
      open.push({begin, next, depth + 1});
      forks_.emplace_back();
      labels_ += label;
      ++forks_[fork].children;
    }
  }
}

std::optional<Trie::Branch> Trie::branch(std::string_view prefix, Branch from) const {
  for (const char label : prefix) {
    from = child(from, label);
    if (from == 0) return std::nullopt;
  }
  return from;
}

std::optional<int32_t> Trie::find(std::string_view key) const {
  const std::optional<Branch> fork = branch(key);
  if (!fork || forks_[*fork].value < 0) return std::nullopt;
  return forks_[*fork].value;
}

std::pair<size_t, int32_t> Trie::longest_prefix(std::string_view text, Branch from) const {
  std::pair<size_t, int32_t> longest;
  for_each_prefix(text, from, [&](size_t length, int32_t value) { longest = {length, value}; });
  return longest;
}

}  // namespace bitfold
