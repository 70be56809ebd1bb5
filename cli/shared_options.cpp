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

void ImageFlags::add_to(const Parser& command) {
  Parser images = command.group("Images (over the settings stored in the model)");
  const auto keep = [this](const std::string& name, const std::string& value) {
    Preprocessing().set(name, value);
    for (const auto& [other, ignored] : settings_) {
      if (name == "letterbox" && other == "crop") bad_input("give --crop or --letterbox, not both");
    }
    settings_.emplace_back(name, value);
  };
  const std::vector<Option> options{
      {"--resize", "N|HxW", "The short side, or both (default: the model's size)"},
      {"--filter", "NAME", "nearest, bilinear (default), bicubic or lanczos"},
      {.names = "--crop",
       .value = "[N|HxW]",
       .help = "Cut out the centre (default size: the model's)",
       .implied = "model"},
      {.names = "--letterbox",
       .value = "[GREY]",
       .help = "Keep proportions; pad right and below (default grey: 114)",
       .implied = "114"},
      {"--mean", "M[,M,M]", "Subtracted from pixels in 0..1, in the model's channel order"},
      {"--std", "S[,S,S]", "Then divides them; 1/255 gives pixels in 0..255"},
  };
  for (const Option& option : options) {
    images.add(option, [=](const std::string& value) { keep(option.names.substr(2), value); });
  }
  images.add({"--bgr", "", "Blue first, as OpenCV has it"}, [=](auto&) { keep("bgr", "1"); });
  images.add({"--rgb", "", "Red first (default)"}, [=](auto&) { keep("bgr", "0"); });
}

Preprocessing ImageFlags::over(const NameMap<std::string>& metadata) const {
  Preprocessing preprocessing = stored_preprocessing(metadata);
  for (const auto& [name, value] : settings_) preprocessing.set(name, value);
  return preprocessing;
}

void ImageFlags::warn_if_unused(const std::vector<std::string>& paths, Context& context) const {
  if (settings_.empty()) return;
  bool arrays = false;
  for (const std::string& path : paths) {
    if (path.empty()) continue;
    if (!holds_arrays(path)) return;
    arrays = true;
  }
  if (!arrays) return;
  context.warnings.push_back(fmt::format(
      "--{} applies to images; the arrays were taken as they are", settings_.front().first));
}

OutputFile::OutputFile(const std::string& path) {
  if (cluster().leads()) file_.emplace(path);
}

void OutputFile::commit(const Tensor& bytes) {
  if (!file_) return;
  file_->write(std::as_bytes(bytes.values<uint8_t>()));
  file_->commit();
}

std::shared_ptr<const Dataset> open_data(const std::string& path, std::span<const Port> inputs,
                                         DataPart part, const Preprocessing& preprocessing,
                                         Context& context) {
  if (path.empty()) return nullptr;
  const auto warn = [&](const std::string& warning) { context.warnings.push_back(warning); };
  return open_dataset(path, inputs, {part, preprocessing, warn});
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
