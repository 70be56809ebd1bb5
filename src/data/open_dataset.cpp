#include "data/open_dataset.h"

#include <algorithm>

#include "base/platform.h"
#include "data/array_dataset.h"
#include "data/array_file.h"
#include "data/cifar.h"
#include "data/files.h"
#include "data/idx.h"
#include "data/image_dataset.h"
#include "data/image_file.h"
#include "data/image_folder.h"
#include "data/table_dataset.h"
#include "data/text_dataset.h"

namespace bitfold {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_directory(path, unreadable);
}

std::vector<fs::path> files_at(const fs::path& path) {
  return is_folder(path) ? list_folder(path).files : std::vector{path};
}

template <class Test>
std::vector<fs::path> files_where(std::vector<fs::path> files, const Test& test) {
  std::erase_if(files, [&](const fs::path& file) { return !test(file); });
  return files;
}

/// The files of a format that comes in parts: a folder's of the wanted part, or the one named.
std::vector<fs::path> files_of_part(const fs::path& path, const std::vector<fs::path>& files,
                                    std::optional<DataPart> (*part_of)(const fs::path&),
                                    DataPart part) {
  std::vector<fs::path> known = files_where(files, part_of);
  if (known.empty() || !is_folder(path)) return known;
  std::vector<fs::path> wanted =
      files_where(known, [&](const fs::path& file) { return part_of(file) == part; });
  if (wanted.empty()) {
    bad_input("{} has no {} part; to use another, name its file, such as {}", path.string(),
              part == DataPart::kTrain ? "training" : "test", known[0].string());
  }
  return wanted;
}

ImageSource open_images(const fs::path& path, const std::vector<fs::path>& files,
                        const DataOptions& options) {
  const std::vector<fs::path> cifar = files_of_part(path, files, cifar_part, options.part);
  if (!cifar.empty()) return open_cifar(cifar);
  const std::vector<fs::path> idx = files_of_part(path, files, idx_part, options.part);
  if (!idx.empty()) return open_idx(idx[0]);
  if (is_folder(path)) return open_image_folder(path, options.warn);
  MappedFile::open(path);  // A file that is missing says so, whatever its name.
  if (is_image_file(path)) return open_image_files({path});
  bad_input(
      "cannot read samples from {}; give an .npz, .npy, .csv or .tsv file, a JPEG or PNG image, a "
      "folder, or text with --tokenizer",
      path.string());
}

/// An array file among images, such as their mean, is a stray.
std::vector<fs::path> array_files(const std::vector<fs::path>& files) {
  std::vector<fs::path> arrays = files_where(files, is_array_file);
  if (std::count_if(files.begin(), files.end(), is_image_file) > std::ssize(arrays)) return {};
  return arrays;
}

}  // namespace

std::shared_ptr<const Dataset> open_dataset(const fs::path& path, std::span<const Port> inputs,
                                            const DataOptions& options) {
  if (inputs.empty()) bad_input("the model has no inputs to take {}", path.string());
  const std::vector<fs::path> files = files_at(path);
  const std::vector<fs::path> arrays = array_files(files);
  if (!arrays.empty()) return open_arrays(arrays, inputs);
  if (!is_folder(path) && !is_image_file(path)) {
    const Warn warn = [&](const std::string& warning) {
      options.warn(fmt::format("{}: {}", path.string(), warning));
    };
    if (!options.text.tokenizer.empty()) return open_text(path, inputs, options.text, warn);
    if (is_table_file(path)) return open_table(path, inputs, warn);
  }

  ImageSource images = open_images(path, files, options);
  if (inputs.size() > 1) {
    bad_input("{} holds images, but the model has {} inputs; give an .npz with an array for each",
              path.string(), inputs.size());
  }
  return with_context(path.string(), [&] {
    return prepare_images(std::move(images), inputs[0], options.preprocessing);
  });
}

std::optional<Tensor> first_entry(const fs::path& path, const Port& input) {
  const std::vector<fs::path> arrays = array_files(files_at(path));
  return arrays.empty() ? std::nullopt : first_value(arrays[0], input);
}

bool holds_arrays(const fs::path& path) {
  return !array_files(files_at(path)).empty();
}

}  // namespace bitfold
