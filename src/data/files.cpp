#include "data/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/platform.h"
#include "data/text.h"

namespace bitfold {

namespace fs = std::filesystem;

FolderListing list_folder(const fs::path& folder) {
  FolderListing listing;
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string name = entry.path().filename().string();
      if (name.starts_with('.') || name == "__MACOSX") continue;
      std::error_code broken_link;
      (entry.is_directory(broken_link) ? listing.folders : listing.files).push_back(entry.path());
    }
  } catch (const fs::filesystem_error& error) {
    bad_input("cannot read {}: {}", folder.string(), error.code().message());
  }
  std::sort(listing.files.begin(), listing.files.end());
  std::sort(listing.folders.begin(), listing.folders.end());
  return listing;
}

std::string extension_of(const fs::path& path) {
  return lower_case(path.extension().string());
}

Tensor map_bytes(const fs::path& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  return Tensor::view(DType::kUint8, {std::ssize(file->bytes())}, file->bytes().data(), file);
}

Tensor unpack_bytes(int64_t size, const std::function<void(std::span<std::byte>)>& fill) {
  constexpr int64_t kPiece = int64_t{1} << 20;
  Tensor piece(DType::kUint8, {std::min(size, kPiece)});
  if (size <= kPiece) {
    fill({piece.data(), static_cast<size_t>(size)});
    return piece;
  }
  const auto check = [](bool succeeded) {
    if (succeeded) return;
    fail("cannot unpack into a temporary file: {}", std::generic_category().message(errno));
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  check(file != nullptr);
  for (int64_t done = 0; done < size; done += kPiece) {
    const auto length = static_cast<size_t>(std::min(kPiece, size - done));
    fill({piece.data(), length});
    check(std::fwrite(piece.data(), 1, length, file.get()) == length);
  }
  check(std::fflush(file.get()) == 0);
  return map_bytes(fmt::format("/dev/fd/{}", fileno(file.get())));
}

void release_pages(const Tensor& bytes) {
  release_mapped_pages({bytes.data(), static_cast<size_t>(bytes.bytes())});
}

std::string_view text_of(const Tensor& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.bytes())};
}

}  // namespace bitfold
