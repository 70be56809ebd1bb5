#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/platform.h"
#include "data/npy.h"

struct zip;

namespace bitfold {

/// Whether the name ends in .npy or .npz.
bool is_array_file(const std::filesystem::path& path);

/// An .npz archive, or an .npy file, whose one array has an empty name.
class ArrayFile {
 public:
  /// Takes the file as a uint8 vector that is mapped from `path`.
  ArrayFile(const std::filesystem::path& path, Tensor bytes);

  const std::vector<std::string>& names() const { return names_; }
  /// The array of one of names(). It is mapped unless it is compressed, and may outlive this
  /// object.
  StoredArray open(const std::string& name) const;

 private:
  Tensor member_bytes(const std::string& member) const;

  Tensor bytes_;
  std::vector<std::string> names_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  /// What libzip reads from. The archive owns it.
  FILE* stream_ = nullptr;
};

struct NamedArray {
  std::string name;
  Tensor values;
};

/// Each leaves it to the caller to commit the file.
void write_npy(const Tensor& array, AtomicFile& file);
void write_npz(std::span<const NamedArray> arrays, AtomicFile& file);

}  // namespace bitfold
