#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "text/description.h"
#include "text/tokenizer.h"

namespace bitfold {

/// Cuts the ids of a text or a pair to length, and puts the special tokens around them.
class PostProcessor {
 public:
  /// From the "post_processor" and "truncation" of a tokenizer.json, which may be null.
  PostProcessor(const Description& stage, const Description& truncation);

  /// Takes one or two texts. The result has at most `max_length` ids.
  Encoding assemble(std::span<const std::vector<int32_t>> texts, int64_t max_length) const;

 private:
  /// One of the texts, or fixed ids.
  struct Slot {
    std::optional<size_t> text;
    std::vector<int32_t> ids;
    int32_t type = 0;
  };
  using Layout = std::vector<Slot>;

  static std::array<Layout, 2> layouts_of(const Description& step);
  static Layout template_layout(const Description& step, size_t texts);
  /// How many ids of each text to keep, if there is room for fewer than all.
  std::array<int64_t, 2> shares(std::array<int64_t, 2> lengths, int64_t room) const;

  /// For one text and for a pair.
  std::array<Layout, 2> layouts_;
  /// The only text that may be cut; without one, the longer is.
  std::optional<size_t> cut_only_;
  bool cuts_left_;
};

}  // namespace bitfold
