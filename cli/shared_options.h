// Options that several commands have.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/platform.h"
#include "command.h"
#include "data/open_dataset.h"
#include "measure/latency.h"

namespace bitfold::cli {

inline constexpr int64_t kMaxBatch = 65536;

/// The flags that say how images are prepared.
class ImageFlags {
 public:
  void add_to(const Parser& command);

  /// What is stored in a model's metadata, with the flags over it.
  Preprocessing over(const NameMap<std::string>& metadata) const;
  /// Warns if there are flags, and none of the datasets at `paths` has images. Empty paths are
  /// skipped.
  void warn_if_unused(const std::vector<std::string>& paths, Context& context) const;

 private:
  std::vector<std::pair<std::string, std::string>> settings_;
};

/// A command's result: an AtomicFile on the cluster's leader, and nothing on the other processes.
class OutputFile {
 public:
  /// Rejects a path that cannot be written, so make it before the work.
  explicit OutputFile(const std::string& path);

  void commit(const Tensor& bytes);

 private:
  std::optional<AtomicFile> file_;
};

/// open_dataset(), with its warnings kept in `context`. Null for an empty path.
std::shared_ptr<const Dataset> open_data(const std::string& path, std::span<const Port> inputs,
                                         DataPart part, const Preprocessing& preprocessing,
                                         Context& context);

void add_model_argument(Parser& command, std::string& path);
/// --batch and --shape.
void add_size_options(Parser& command, InputSizes& sizes);

/// Rejects an output that would replace one of the inputs.
void protect_inputs(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace bitfold::cli
