#include "data/image_folder.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "data/files.h"
#include "data/image_file.h"
#include "data/label_table.h"
#include "data/table.h"
#include "data/text.h"

namespace bitfold {
namespace {

namespace fs = std::filesystem;

bool is_foreign_image(const fs::path& path) {
  constexpr std::array kFormats{".avif", ".bmp", ".gif", ".heic", ".ppm", ".tif", ".tiff", ".webp"};
  return std::find(kFormats.begin(), kFormats.end(), extension_of(path)) != kFormats.end();
}

struct ImageFiles {
  std::vector<fs::path> readable;
  std::vector<fs::path> foreign;

  void add(const std::vector<fs::path>& files) {
    for (const fs::path& file : files) {
      if (is_image_file(file)) readable.push_back(file);
      if (is_foreign_image(file)) foreign.push_back(file);
    }
  }

  /// Links may form a cycle, so the depth is limited.
  void add_tree(const fs::path& folder, int depth = 0) {
    constexpr int kMaxDepth = 8;
    if (depth > kMaxDepth) bad_input("{} is more than {} folders deep", folder.string(), kMaxDepth);
    const FolderListing listing = list_folder(folder);
    add(listing.files);
    for (const fs::path& inner : listing.folders) add_tree(inner, depth + 1);
  }
};

ImageSource open_listed_images(const fs::path& table, const ImageFiles& present,
                               const std::function<void(const std::string&)>& warn) {
  const std::string text = read_text(table);
  std::vector<fs::path> files;
  std::vector<int64_t> labels;
  std::map<fs::path, int64_t> line_of;
  with_context(table.string(), [&] {
    for (LabelledFile& entry : parse_label_table(text)) {
      std::replace(entry.name.begin(), entry.name.end(), '\\', '/');
      const fs::path& file =
          files.emplace_back((table.parent_path() / entry.name).lexically_normal());
      std::error_code unreadable;
      if (!fs::is_regular_file(file, unreadable)) {
        bad_input("line {}: there is no file {}", entry.line, file.string());
      }
      if (const auto [earlier, added] = line_of.emplace(file, entry.line); !added) {
        bad_input("lines {} and {} both list {}; keep one", earlier->second, entry.line,
                  entry.name);
      }
      labels.push_back(entry.label);
    }
  });
  const auto unlisted = std::count_if(
      present.readable.begin(), present.readable.end(),
      [&](const fs::path& file) { return !line_of.contains(file.lexically_normal()); });
  if (unlisted > 0) {
    warn(fmt::format("left out {} of the images beside {}, which does not list them", unlisted,
                     table.string()));
  }
  ImageSource source = open_image_files(std::move(files));
  source.labels = std::move(labels);
  return source;
}

}  // namespace

ImageSource open_image_files(std::vector<fs::path> files) {
  const int64_t count = std::ssize(files);
  return {.count = count,
          .load = [files = std::move(files)](int64_t index) { return read_image(files[index]); }};
}

ImageSource open_image_folder(const fs::path& folder,
                              const std::function<void(const std::string&)>& warn) {
  const FolderListing listing = list_folder(folder);
  ImageFiles images;
  images.add(listing.files);
  for (const fs::path& file : listing.files) {
    if (lower_case(file.stem().string()) == "labels" && is_table_file(file)) {
      return open_listed_images(file, images, warn);
    }
  }

  const size_t loose = images.readable.size();
  std::vector<int64_t> labels;
  std::vector<int64_t> empty;
  for (int64_t label = 0; label < std::ssize(listing.folders); ++label) {
    images.add_tree(listing.folders[label]);
    if (images.readable.size() == loose + labels.size()) empty.push_back(label);
    labels.resize(images.readable.size() - loose, label);
  }
  if (images.readable.empty()) {
    bad_input(
        "the folder {} {}; it needs .npz or .npy files, JPEG or PNG images, the binary version "
        "of CIFAR, or IDX files",
        folder.string(),
        listing.files.empty() && listing.folders.empty() ? "is empty" : "holds no samples");
  }
  if (loose > 0 && !labels.empty()) {
    bad_input(
        "{} has images both in subfolders and beside them, such as {}; move each into the "
        "folder of its class, or list them in labels.tsv",
        folder.string(), images.readable[0].filename().string());
  }
  if (!images.foreign.empty()) {
    warn(fmt::format("left out {} of the images, such as {}: only JPEG and PNG are read",
                     images.foreign.size(), images.foreign[0].string()));
  }
  if (!empty.empty() && !labels.empty() && empty[0] < labels.back()) {
    warn(fmt::format("{} has no images but counts as class {}; remove it if it is no class",
                     listing.folders[empty[0]].string(), empty[0]));
  }
  ImageSource source = open_image_files(std::move(images.readable));
  // A lone subfolder is a wrapper, not a class.
  if (listing.folders.size() > 1) source.labels = std::move(labels);
  return source;
}

}  // namespace bitfold
