#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>

#include "base/tensor.h"

namespace bitfold::test {

/// A new empty folder, removed with its contents at the end of the scope.
class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::random_device entropy;
    do {
      path_ = std::filesystem::temp_directory_path() / ("bitfold-" + std::to_string(entropy()));
    } while (!std::filesystem::create_directory(path_));
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  /// Writes a file, and any folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }
  std::filesystem::path write(const std::filesystem::path& name, const Tensor& elements) const {
    return write(name, std::string_view(reinterpret_cast<const char*>(elements.data()),
                                        static_cast<size_t>(elements.bytes())));
  }

 private:
  std::filesystem::path path_;
};

}  // namespace bitfold::test
