// Text to token ids, as Hugging Face's `tokenizers` package does it: added tokens are picked out,
// and the rest is normalized, cut into words, cut into subwords, and framed by special tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

struct Encoding {
  std::vector<int32_t> ids;
  /// For each id, what tells the texts of a pair apart.
  std::vector<int32_t> types;
  bool truncated = false;
};

/// What fills a sequence that is too short.
struct TokenPadding {
  int32_t id = 0;
  int32_t type = 0;
  bool left = false;
};

/// Immutable: copies are cheap, and threads may share one.
class Tokenizer {
 public:
  /// Takes the contents of a tokenizer.json. Rejects what it cannot reproduce, by name.
  explicit Tokenizer(std::string_view json);

  /// Takes one text or a pair. Rejects text that is not UTF-8.
  Encoding encode(std::span<const std::string> texts, int64_t max_length) const;

  /// The length that the file truncates to.
  std::optional<int64_t> max_length() const;
  /// As the file says, or else with the added token that is named for padding.
  const TokenPadding& padding() const;

 private:
  class Pipeline;
  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace bitfold
