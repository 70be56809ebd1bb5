#include "data_flags.h"

#include <algorithm>
#include <limits>

#include "data/table.h"
#include "measure/stream.h"

namespace bitfold::cli {
namespace {

/// Names may have colons of their own, as TensorFlow's do.
StateLink parse_state(const std::string& text, std::span<const Port> inputs) {
  size_t colon = text.find(':');
  for (const Port& input : inputs) {
    if (text.ends_with(":" + input.name)) colon = text.size() - input.name.size() - 1;
  }
  return {text.substr(0, colon), text.substr(colon + 1)};
}

}  // namespace

void DataFlags::add_image_options(Parser images) {
  const auto keep = [this](const std::string& name, const std::string& value) {
    Preprocessing().set(name, value);
    for (const auto& [other, ignored] : image_settings_) {
      if (name == "letterbox" && other == "crop") bad_input("give --crop or --letterbox, not both");
    }
    image_settings_.emplace_back(name, value);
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

void DataFlags::add_to(const Parser& command) {
  add_image_options(command.group("Images (over the settings stored in the model)"));
  Parser text = command.group("Text (over the settings stored in the model)");
  text.add_path({"--tokenizer", "FILE", "A tokenizer.json, to read text, or text in CSV or TSV"},
                tokenizer_);
  text.add_number<int64_t>(
      {"--max-length", "N", "Cut samples to N tokens (default: the model's, tokenizer's, or 512)"},
      1, std::numeric_limits<int32_t>::max(), max_length_);
}

void DataFlags::add_streaming_to(const Parser& command) {
  Parser streaming = command.group("Streaming models");
  const Option state{.names = "--state",
                     .value = "OUT:IN",
                     .help = "Feed an output back; samples are consecutive frames; repeatable",
                     .repeatable = true};
  streaming.add(state, [this](const std::string& value) {
    if (value.find(':') == std::string::npos) {
      bad_input("--state {}: name an output and an input, as in state_out:state", value);
    }
    states_.push_back(value);
  });
  const Option constant{.names = "--const",
                        .value = "NAME=VALUE",
                        .help = "Replace an input by a constant; repeatable",
                        .repeatable = true};
  streaming.add(constant, [this](const std::string& value) {
    const size_t equals = value.rfind('=');
    if (equals == std::string::npos) {
      bad_input("--const {}: give an input's name and its value, as in sr=16000", value);
    }
    if (!fixed_inputs_.emplace(value.substr(0, equals), value.substr(equals + 1)).second) {
      bad_input("--const {}: that input is fixed twice", value);
    }
  });
}

DataOptions DataFlags::over(const NameMap<std::string>& metadata, Context& context) const {
  DataOptions options{
      .preprocessing = stored_preprocessing(metadata),
      .warn = [&context](const std::string& warning) { context.warnings.push_back(warning); },
      .text = stored_text_settings(metadata)};
  for (const auto& [name, value] : image_settings_) options.preprocessing.set(name, value);
  if (!tokenizer_.empty()) {
    options.text.tokenizer = read_text(tokenizer_);
    if (options.text.tokenizer.empty()) bad_input("{} is empty", tokenizer_);
  }
  if (max_length_) options.text.max_length = max_length_;
  return options;
}

void DataFlags::warn_if_unused(const std::vector<std::string>& paths, Context& context) const {
  if (image_settings_.empty()) return;
  bool arrays = false;
  for (const std::string& path : paths) {
    if (path.empty()) continue;
    if (!holds_arrays(path)) return;
    arrays = true;
  }
  if (!arrays) return;
  context.warnings.push_back(fmt::format(
      "--{} applies to images; the arrays were taken as they are", image_settings_.front().first));
}

std::shared_ptr<const Dataset> DataFlags::open(const std::string& path,
                                               std::span<const Port> inputs, DataPart part,
                                               DataOptions options,
                                               const std::optional<Model>& source) const {
  if (path.empty()) return nullptr;
  options.part = part;
  if (!streams() || !source) return open_dataset(path, inputs, options);
  std::vector<StateLink> links;
  links.reserve(states_.size());
  for (const std::string& state : states_) links.push_back(parse_state(state, inputs));
  return open_stream(path, *source, inputs, links, options);
}

void store_data_options(const DataOptions& options, int64_t bytes, NameMap<std::string>& metadata) {
  // That is 2% of the model in 8 bits.
  constexpr int64_t kBytesPerTokenizerByte = 200;
  store_preprocessing(options.preprocessing, metadata);
  store_text_settings(options.text, bytes / kBytesPerTokenizerByte, metadata);
}

}  // namespace bitfold::cli
