#include "shared_options.h"

#include <algorithm>

#include "base/cluster.h"
#include "data/array_file.h"

namespace bitfold::cli {
namespace {

/// Whether both exist and are one file or folder, by whatever links.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code missing;
  return std::filesystem::equivalent(a, b, missing);
}

}  // namespace

OutputFile::OutputFile(const std::string& path) : path_(path), external_path_(path + ".data") {
  if (cluster().leads()) file_.emplace(path);
}

void OutputFile::commit(const ModelBytes& bytes) {
  if (!file_) return;
  file_->write(std::as_bytes(bytes.model.values<uint8_t>()));
  if (!bytes.external_name.empty()) {
    AtomicFile external(external_path_);
    external.write(std::as_bytes(bytes.external.values<uint8_t>()));
    // Two files cannot be replaced at once, and an old model must never meet the new weights.
    std::error_code missing;
    if (std::filesystem::exists(external_path_, missing)) {
      std::filesystem::remove(std::filesystem::canonical(path_, missing), missing);
    }
    external.commit();
  }
  file_->commit();
}

void add_model_argument(Parser& command, std::string& path) {
  command.add_path({.names = "MODEL", .help = "An ONNX file", .required = true}, path);
}

void add_size_options(Parser& command, InputSizes& sizes) {
  command.add_number<int64_t>({"--batch", "N", "Samples in each call (default 1, or the model's)"},
                              1, kMaxBatch, sizes.batch);
  const Option shape{.names = "--shape",
                     .value = "NAME=1,128",
                     .help = "An input's shape, where the model leaves it open; repeatable",
                     .repeatable = true};
  command.add(shape, [&sizes](const std::string& value) {
    const size_t equals = value.rfind('=');
    Shape lengths;
    for (const std::string_view length : split(std::string_view(value).substr(equals + 1), ",x")) {
      lengths.push_back(parse_number<int64_t>(length).value_or(0));
    }
    if (equals == std::string::npos || *std::min_element(lengths.begin(), lengths.end()) < 1) {
      bad_input("--shape {}: give an input's name and positive sizes, as in input=1,3,224,224",
                value);
    }
    sizes.shapes[value.substr(0, equals)] = lengths;
  });
}

void protect_inputs(const std::string& output, const std::vector<std::string>& inputs) {
  const std::filesystem::path folder = std::filesystem::absolute(output).parent_path();
  for (const std::string& input : inputs) {
    if (same_file(output, input)) {
      bad_input("the output {} is also an input; write to another file", output);
    }
    if (is_array_file(output) && same_file(folder, input) && holds_arrays(input)) {
      bad_input("the output {} is among the input arrays; write to another folder", output);
    }
  }
}

}  // namespace bitfold::cli
