#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "base/platform.h"
#include "graph/graph.h"

namespace bitfold::onnx {

struct NamedTensor {
  std::string name;
  Tensor value;
};

/// Reads the TensorProtos of one model. Elements that are aligned for their type are not copied.
class TensorReader {
 public:
  /// `owner` keeps the model's bytes alive. `model_path` is empty for a model that is in no file.
  TensorReader(std::shared_ptr<const void> owner, std::filesystem::path model_path)
      : owner_(std::move(owner)), model_path_(std::move(model_path)) {}

  /// Makes these bytes stand for an external file.
  void provide(const std::string& location, Tensor bytes) {
    unclaimed_bytes_ += bytes.size();
    external_files_[location] = std::move(bytes);
  }

  NamedTensor read(std::string_view bytes);
  /// The external files that were opened, with their sizes.
  const std::map<std::filesystem::path, int64_t>& files_read() const { return files_read_; }

 private:
  struct Fields;

  Tensor read_elements(const Fields& fields);
  Tensor read_external(DType dtype, const Fields& fields);
  /// As a uint8 vector.
  const Tensor& open_external(const std::string& location);

  std::shared_ptr<const void> owner_;
  std::filesystem::path model_path_;
  NameMap<Tensor> external_files_;
  /// The size of the external files, less that of the tensors that were read from them.
  int64_t unclaimed_bytes_ = 0;
  std::map<std::filesystem::path, int64_t> files_read_;
};

}  // namespace bitfold::onnx
