// The files of a dataset: finding them, and holding their bytes without holding memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace bitfold {

struct FolderListing {
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> folders;
};

/// A folder's entries in sorted order, without hidden ones and what macOS adds to archives.
FolderListing list_folder(const std::filesystem::path& folder);

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// A mapped file, as a uint8 vector.
Tensor map_bytes(const std::filesystem::path& path);

/// A uint8 vector of `size` bytes, which `fill` writes a piece at a time. A large one lives in a
/// mapped temporary file, so that compressed data costs no more memory than plain data does.
Tensor unpack_bytes(int64_t size, const std::function<void(std::span<std::byte>)>& fill);

/// Gives back the pages of a tensor that lies in a mapped file. It stays readable.
void release_pages(const Tensor& bytes);

/// The bytes of a tensor, as characters.
std::string_view text_of(const Tensor& bytes);

}  // namespace bitfold
