#include "data/cifar.h"

#include "data/files.h"

namespace bitfold {
namespace {

constexpr ImageSize kCifarSize{32, 32};
constexpr int64_t kCifarPlane = kCifarSize.height * kCifarSize.width;

}  // namespace

std::optional<DataPart> cifar_part(const std::filesystem::path& path) {
  if (path.extension() != ".bin") return std::nullopt;
  const std::string stem = path.stem().string();
  if (stem.starts_with("data_batch_") || stem == "train") return DataPart::kTrain;
  if (stem == "test_batch" || stem == "test") return DataPart::kTest;
  return std::nullopt;
}

ImageSource open_cifar(std::span<const std::filesystem::path> files) {
  ImageSource source{.size = kCifarSize};
  std::vector<Tensor> mappings;
  std::vector<const uint8_t*> planes;
  for (const std::filesystem::path& path : files) {
    const bool ten = path.stem().string().find("batch") != std::string::npos;
    const int64_t label_bytes = ten ? 1 : 2;
    const int64_t record = label_bytes + 3 * kCifarPlane;
    const Tensor& file = mappings.emplace_back(map_bytes(path));
    if (file.size() == 0 || file.size() % record != 0) {
      bad_input("{} is truncated or not CIFAR: its {} bytes are not whole records of {}",
                path.string(), file.size(), record);
    }
    constexpr int64_t kRecordsResident = 1024;
    for (int64_t index = 0; index < file.size() / record; ++index) {
      planes.push_back(&file.values<uint8_t>()[index * record + label_bytes]);
      const int label = planes.back()[-1];
      if (label >= (ten ? 10 : 100)) {
        bad_input("{} is not CIFAR: record {} has the label {}", path.string(), index, label);
      }
      source.labels.push_back(label);
      if (index % kRecordsResident == 0) release_pages(file);
    }
    release_pages(file);
  }
  source.count = std::ssize(planes);
  source.load = [mappings, planes = std::move(planes)](int64_t index) {
    Image image(kCifarSize, 3);
    const uint8_t* level = planes[index];
    for (int channel = 0; channel < 3; ++channel) {
      for (int64_t i = 0; i < kCifarPlane; ++i) image.pixels[i * 3 + channel] = *level++;
    }
    return image;
  };
  source.release = [mappings] {
    for (const Tensor& file : mappings) release_pages(file);
  };
  return source;
}

}  // namespace bitfold
