#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/description.h"

namespace bitfold {

/// A stretch of normalized text that no token crosses.
struct Word {
  std::string text;
  /// Whether the sample starts with it.
  bool leads = false;
};

/// Appends the words that one word falls into. None is empty.
using PreTokenizer = std::function<void(const Word& word, std::vector<Word>& words)>;

/// From the "pre_tokenizer" of a tokenizer.json, which may be null.
PreTokenizer make_pre_tokenizer(const Description& stage);

}  // namespace bitfold
