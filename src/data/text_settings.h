#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "graph/graph.h"

namespace bitfold {

/// How text becomes a model's inputs.
struct TextSettings {
  /// The contents of a tokenizer.json; empty if the model takes no text.
  std::string tokenizer;
  /// The most tokens in a sample, in place of the tokenizer's own limit.
  std::optional<int64_t> max_length;
  /// Pads all samples to one length, so that they can be stacked, if the model has a mask.
  bool uniform = false;
};

/// What store_text_settings() left in a model's metadata, or the defaults.
TextSettings stored_text_settings(const NameMap<std::string>& metadata);

/// Leaves the tokenizer out if, compressed, it takes more than `most_bytes`.
void store_text_settings(const TextSettings& settings, int64_t most_bytes,
                         NameMap<std::string>& metadata);

}  // namespace bitfold
