#include "data/idx.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "data/files.h"

namespace bitfold {
namespace {

namespace fs = std::filesystem;

/// The part of the name before `kind`, as "train-" in "train-labels-idx1-ubyte.gz".
std::optional<std::string> idx_prefix(const fs::path& path, std::string_view kind) {
  const std::string name = path.filename().string();
  const size_t found = name.find(kind);
  if (found == std::string::npos || name.find("idx", found) == std::string::npos ||
      !(name.ends_with("ubyte") || name.ends_with("ubyte.gz"))) {
    return std::nullopt;
  }
  return name.substr(0, found);
}

Tensor read_idx(const fs::path& path, int rank) {
  const Tensor mapped = map_bytes(path);
  return with_context(path.string(), [&] {
    // zlib passes a file that is not gzipped through as it is.
    const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
    if (!file) bad_input("it cannot be opened");
    const auto fill = [&](std::span<std::byte> piece) {
      if (gzread(file.get(), piece.data(), piece.size()) != std::ssize(piece)) {
        bad_input("it is truncated or damaged");
      }
    };
    const auto read_number = [&] {
      std::array<uint8_t, 4> digits{};
      fill(std::as_writable_bytes(std::span(digits)));
      return int64_t{digits[0]} << 24 | digits[1] << 16 | digits[2] << 8 | digits[3];
    };
    constexpr int64_t kUnsignedBytes = 0x0800;
    if (read_number() != (kUnsignedBytes | rank)) {
      bad_input("it is not an IDX file of unsigned bytes with {} axes", rank);
    }
    Shape shape(rank);
    std::generate(shape.begin(), shape.end(), read_number);
    const int64_t size = element_count(shape);
    if (size == 0) bad_input("it is empty, of shape {}", shape_text(shape));
    if (gzdirect(file.get()) == 0) {
      const Tensor elements = unpack_bytes(size, fill);
      // The checksum is verified on reading past the end.
      if (char extra = 0; gzread(file.get(), &extra, 1) < 0) bad_input("it is damaged");
      return elements.reshaped(shape);
    }
    const int64_t begin = gztell(file.get());
    if (size > mapped.size() - begin)
      bad_input("it is truncated: its shape is {}", shape_text(shape));
    return mapped.rows(begin, begin + size).reshaped(shape);
  });
}

}  // namespace

std::optional<DataPart> idx_part(const fs::path& path) {
  const std::optional<std::string> prefix = idx_prefix(path, "images");
  if (!prefix) return std::nullopt;
  return prefix->find("train") != std::string::npos ? DataPart::kTrain : DataPart::kTest;
}

ImageSource open_idx(const fs::path& images) {
  const Tensor pixels = read_idx(images, 3);
  const ImageSize size{pixels.shape()[1], pixels.shape()[2]};
  ImageSource source{.count = pixels.shape()[0], .size = size};
  for (const fs::path& file : list_folder(fs::absolute(images).parent_path()).files) {
    if (idx_prefix(file, "labels") != idx_prefix(images, "images")) continue;
    source.labels = read_idx(file, 1).to_vector<int64_t>();
    if (std::ssize(source.labels) != source.count) {
      bad_input("{} has {} labels, but {} has {} images", file.string(), source.labels.size(),
                images.string(), source.count);
    }
    break;
  }
  source.load = [pixels, size](int64_t index) {
    Image image(size, 1);
    const auto length = std::ssize(image.pixels);
    std::copy_n(&pixels.values<uint8_t>()[index * length], length, image.pixels.begin());
    return image;
  };
  source.release = [pixels] { release_pages(pixels); };
  return source;
}

}  // namespace bitfold
