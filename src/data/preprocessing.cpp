#include "data/preprocessing.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/text.h"

namespace bitfold {
namespace {

constexpr const char* kPreprocessingKey = "bitfold.preprocessing";
constexpr std::array<std::string_view, 4> kFilterNames{"nearest", "bilinear", "bicubic", "lanczos"};
constexpr std::string_view kModelSize = "model";

/// "224" or "240x320".
std::vector<int64_t> parse_sides(std::string_view text) {
  constexpr int64_t kMaxSide = 16384;
  const std::string lower = lower_case(text);
  std::vector<int64_t> sides;
  for (const std::string_view part : split(lower, "x")) {
    const int64_t side = parse_number<int64_t>(part).value_or(0);
    if (side < 1 || side > kMaxSide || sides.size() == 2) {
      bad_input("give a size such as 224, or HEIGHTxWIDTH, with sides from 1 to {}", kMaxSide);
    }
    sides.push_back(side);
  }
  return sides;
}

/// "0.5" or "0.485,0.456,0.406"; a value may be a fraction such as 1/255.
std::vector<float> parse_channel_values(std::string_view text) {
  std::vector<float> values;
  for (const std::string_view part : split(text, ",")) {
    const size_t slash = part.find('/');
    double value = parse_number<double>(part.substr(0, slash)).value_or(NAN);
    if (slash != std::string_view::npos) {
      value /= parse_number<double>(part.substr(slash + 1)).value_or(NAN);
    }
    if (!(std::abs(value) < 1e30)) bad_input("'{}' is not a finite number", part);
    values.push_back(static_cast<float>(value));
  }
  if (values.size() != 1 && values.size() != 3) {
    bad_input("give one value, or three with commas between them, as in 0.485,0.456,0.406");
  }
  return values;
}

std::vector<float> parse_mean(std::string_view text) {
  std::vector<float> mean = parse_channel_values(text);
  const float largest = *std::max_element(mean.begin(), mean.end());
  if (largest > 1) {
    bad_input("pixels are in 0..1, so divide --mean and --std by 255, as in {}/255", largest);
  }
  return mean;
}

std::vector<float> parse_deviation(std::string_view text) {
  std::vector<float> deviation = parse_channel_values(text);
  if (*std::min_element(deviation.begin(), deviation.end()) < 1e-6F) {
    bad_input("a standard deviation must be at least 1e-6");
  }
  return deviation;
}

ResizeFilter parse_filter(std::string_view text) {
  const auto* found = std::find(kFilterNames.begin(), kFilterNames.end(), lower_case(text));
  if (found == kFilterNames.end()) bad_input("choose nearest, bilinear, bicubic or lanczos");
  return static_cast<ResizeFilter>(found - kFilterNames.begin());
}

void apply_setting(std::string_view name, std::string_view value, Preprocessing& settings) {
  if (name == "resize") {
    const std::vector<int64_t> sides = parse_sides(value);
    settings.short_side.reset();
    settings.resize.reset();
    if (sides.size() == 1) settings.short_side = sides[0];
    if (sides.size() == 2) settings.resize = ImageSize{sides[0], sides[1]};
  } else if (name == "crop") {
    const std::vector<int64_t> sides = value == kModelSize ? Shape{0} : parse_sides(value);
    settings.crop = ImageSize{sides.front(), sides.back()};
    settings.letterbox.reset();
  } else if (name == "letterbox") {
    settings.letterbox = parse_number<uint8_t>(value);
    if (!settings.letterbox) bad_input("give the padding's level of grey, from 0 to 255");
    settings.crop.reset();
  } else if (name == "filter") {
    settings.filter = parse_filter(value);
  } else if (name == "bgr") {
    settings.bgr = value != "0";
  } else if (name == "mean") {
    settings.mean = parse_mean(value);
  } else if (name == "std") {
    settings.deviation = parse_deviation(value);
  } else {
    bad_input("this version of Bitfold has no such setting");
  }
}

}  // namespace

void Preprocessing::set(std::string_view name, std::string_view value) {
  with_context(fmt::format("--{} {}", name, value), [&] { apply_setting(name, value, *this); });
}

std::string preprocessing_text(const Preprocessing& preprocessing) {
  std::vector<std::string> settings;
  const auto add = [&](std::string_view name, const auto& value) {
    settings.push_back(fmt::format("{}={}", name, value));
  };
  const auto size_text = [](ImageSize size) {
    return size.height == 0 ? std::string(kModelSize)
                            : fmt::format("{}x{}", size.height, size.width);
  };
  if (preprocessing.short_side) add("resize", *preprocessing.short_side);
  if (preprocessing.resize) add("resize", size_text(*preprocessing.resize));
  if (preprocessing.filter != ResizeFilter::kBilinear) {
    add("filter", kFilterNames[static_cast<size_t>(preprocessing.filter)]);
  }
  if (preprocessing.letterbox) add("letterbox", int{*preprocessing.letterbox});
  if (preprocessing.crop) add("crop", size_text(*preprocessing.crop));
  if (preprocessing.bgr) add("bgr", 1);
  if (!preprocessing.mean.empty()) add("mean", join(preprocessing.mean, ","));
  if (!preprocessing.deviation.empty()) add("std", join(preprocessing.deviation, ","));
  return join(settings, " ");
}

Preprocessing stored_preprocessing(const NameMap<std::string>& metadata) {
  Preprocessing preprocessing;
  const auto found = metadata.find(kPreprocessingKey);
  if (found == metadata.end()) return preprocessing;
  with_context("the preprocessing stored in the model", [&] {
    for (const std::string_view setting : split(found->second, " ")) {
      const std::vector<std::string_view> parts = split(setting, "=");
      if (!setting.empty()) preprocessing.set(parts.front(), parts.back());
    }
  });
  return preprocessing;
}

void store_preprocessing(const Preprocessing& preprocessing, NameMap<std::string>& metadata) {
  metadata.erase(kPreprocessingKey);
  if (preprocessing != Preprocessing{})
    metadata[kPreprocessingKey] = preprocessing_text(preprocessing);
}

}  // namespace bitfold
