// The options that say how files become a model's inputs.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "command.h"
#include "data/fixed_inputs.h"
#include "data/open_dataset.h"
#include "runtime/model.h"

namespace bitfold::cli {

class DataFlags {
 public:
  /// The options for images and text.
  void add_to(const Parser& command);
  /// --state and --const.
  void add_streaming_to(const Parser& command);

  /// What is stored in a model's metadata, with the flags over it. Warnings go to `context`.
  DataOptions over(const NameMap<std::string>& metadata, Context& context) const;
  /// Warns if there are image flags, and all the datasets at `paths` are arrays. Empty paths are
  /// skipped.
  void warn_if_unused(const std::vector<std::string>& paths, Context& context) const;

  const FixedInputs& fixed_inputs() const { return fixed_inputs_; }
  bool streams() const { return !states_.empty(); }

  /// Null for an empty path. If it streams(), `source` is the model whose states are fed.
  std::shared_ptr<const Dataset> open(const std::string& path, std::span<const Port> inputs,
                                      DataPart part, DataOptions options,
                                      const std::optional<Model>& source = std::nullopt) const;

 private:
  void add_image_options(Parser images);

  std::vector<std::pair<std::string, std::string>> image_settings_;
  std::string tokenizer_;
  std::optional<int64_t> max_length_;
  std::vector<std::string> states_;
  FixedInputs fixed_inputs_;
};

/// Keeps the settings for later commands, in the metadata of a float model of `bytes` bytes.
void store_data_options(const DataOptions& options, int64_t bytes, NameMap<std::string>& metadata);

}  // namespace bitfold::cli
