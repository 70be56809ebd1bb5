#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bitfold {

/// Maps strings to numbers, and finds all the keys that a text starts with in one pass.
class Trie {
 public:
  using Entry = std::pair<std::string_view, int32_t>;
  /// Stands for the keys that share a prefix. 0 is that of the empty one.
  using Branch = uint32_t;

  /// Values are not negative. Of equal keys, the last counts.
  explicit Trie(std::vector<Entry> entries = {});

  std::optional<Branch> branch(std::string_view prefix, Branch from = 0) const;
  std::optional<int32_t> find(std::string_view key) const;

  /// Calls `visit(length, value)` for each key under `from` that `text` starts with, shortest
  /// first.
  template <class Visit>
  void for_each_prefix(std::string_view text, Branch from, const Visit& visit) const {
    for (size_t length = 1; length <= text.size(); ++length) {
      from = child(from, text[length - 1]);
      if (from == 0) return;
      if (forks_[from].value >= 0) visit(length, forks_[from].value);
    }
  }

  /// The length and value of the longest such key; the length is 0 if there is none.
  std::pair<size_t, int32_t> longest_prefix(std::string_view text, Branch from = 0) const;

 private:
  /// A fork's children are neighbours, so finding one is a search of a few bytes of `labels_`.
  struct Fork {
    int32_t value = -1;
    Branch first_child = 0;
    uint32_t children = 0;
  };

  /// 0 if there is none.
  Branch child(Branch parent, char label) const {
    const Fork& fork = forks_[parent];
    const size_t place =
        std::string_view(labels_.data() + fork.first_child, fork.children).find(label);
    return place == std::string_view::npos ? 0 : fork.first_child + place;
  }

  std::vector<Fork> forks_;
  std::string labels_;
};

}  // namespace bitfold
