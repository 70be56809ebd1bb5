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
#include "data_flags.h"
#include "measure/latency.h"
#include "onnx/model_file.h"

namespace bitfold::cli {

inline constexpr int64_t kMaxBatch = 65536;

/// The model that a command makes. Only the cluster's leader writes it.
class OutputFile {
 public:
  /// Rejects a path that cannot be written, so make it before the work.
  explicit OutputFile(const std::string& path);

  /// Where the weights go if the model passes 2 GB.
  const std::filesystem::path& external_path() const { return external_path_; }
  void commit(const ModelBytes& bytes);

 private:
  std::filesystem::path path_;
  std::filesystem::path external_path_;
  std::optional<AtomicFile> file_;
};

void add_model_argument(Parser& command, std::string& path);
/// --batch and --shape.
void add_size_options(Parser& command, InputSizes& sizes);

/// Rejects an output that would replace one of the inputs.
void protect_inputs(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace bitfold::cli
