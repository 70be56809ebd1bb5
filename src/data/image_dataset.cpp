#include "data/image_dataset.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/batching.h"
#include "data/framing.h"

namespace bitfold {
namespace {

/// How an input holds its images.
struct ImageLayout {
  size_t rank = 4;
  int channels = 3;
  bool channels_last = false;
  /// A side is 0 where the model takes any length.
  ImageSize size;

  Shape shape(int64_t rows, ImageSize image) const {
    if (rank == 2) return {rows, channels * image.height * image.width};
    if (rank == 3) return {rows, image.height, image.width};
    if (channels_last) return {rows, image.height, image.width, channels};
    return {rows, channels, image.height, image.width};
  }
};

/// `flattened` is the size of the images, if it is known without the model.
ImageLayout image_layout(const Port& input, std::optional<ImageSize> flattened) {
  if (!input.type.dims) return {};
  Shape sizes;
  for (const Dim& dim : *input.type.dims) sizes.push_back(dim.is_number() ? dim.value() : 0);
  const size_t rank = sizes.size();
  for (const int channels : {3, 1}) {
    if (rank == 4 && sizes[1] == channels) return {rank, channels, false, {sizes[2], sizes[3]}};
    if (rank == 2 && flattened && sizes[1] == channels * flattened->height * flattened->width) {
      return {rank, channels, false, *flattened};
    }
  }
  if (rank == 4 && (sizes[3] == 1 || sizes[3] == 3)) {
    return {rank, static_cast<int>(sizes[3]), true, {sizes[1], sizes[2]}};
  }
  if (rank == 4 && sizes[1] == 0) return {rank, 3, false, {sizes[2], sizes[3]}};
  if (rank == 3 && sizes[0] != 3 && sizes[2] != 3) return {rank, 1, false, {sizes[1], sizes[2]}};
  bad_input("{}, which is not a batch of images with 1 or 3 channels; give the data as .npz",
            describe_input(input));
}

/// What each level of a channel becomes.
using LevelTable = std::array<float, 256>;

std::vector<LevelTable> level_tables(const Port& input, int channels,
                                     const Preprocessing& settings) {
  const DType dtype = input.type.dtype;
  const bool raw = dtype == DType::kUint8;
  if (!raw && dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kFloat64) {
    bad_input("{}, but images give floats or uint8; give the data as .npz", describe_input(input));
  }
  const size_t given = std::max(settings.mean.size(), settings.deviation.size());
  if (raw && given > 0) {
    bad_input("{} and takes pixels as they are; leave out --mean and --std", describe_input(input));
  }
  if (given > static_cast<size_t>(channels)) {
    bad_input("{}, with one channel; give one value each to --mean and --std",
              describe_input(input));
  }
  std::vector<LevelTable> tables(channels);
  for (int channel = 0; channel < channels; ++channel) {
    const auto pick = [&](const std::vector<float>& values, float fallback) {
      return values.empty() ? fallback : values[channel % values.size()];
    };
    for (int level = 0; level < 256; ++level) {
      const auto value = static_cast<float>(level);
      tables[channel][level] =
          raw ? value : (value / 255 - pick(settings.mean, 0)) / pick(settings.deviation, 1);
    }
  }
  return tables;
}

class ImageDataset final : public Dataset {
 public:
  ImageDataset(ImageSource source, const Port& input, const Preprocessing& preprocessing)
      : source_(std::move(source)),
        input_(input),
        layout_(image_layout(input, preprocessing.resize ? preprocessing.resize : source_.size)),
        framing_(preprocessing, layout_.size),
        tables_(level_tables(input, layout_.channels, preprocessing)),
        bgr_(preprocessing.bgr) {
    const std::optional<ImageSize> size =
        source_.size ? framing_.framed_size(*source_.size) : framing_.fixed_size();
    if (!size) return;
    check_fit(*size);
    batch_size_ =
        fixed_batch(input).value_or(comfortable_batch(element_count(layout_.shape(1, *size))));
  }

  int64_t size() const override { return source_.count; }
  bool has_labels() const override { return !source_.labels.empty(); }
  bool whole_feeds() const override { return false; }
  int64_t batch_size() const override { return batch_size_; }

  Batch read(std::span<const int64_t> samples, ThreadPool& pool) const override {
    Batch batch{.count = std::ssize(samples)};
    for (const int64_t sample : samples) {
      if (sample < 0 || sample >= size()) fail("there is no image {} among {}", sample, size());
      if (has_labels()) batch.labels.push_back(source_.labels[sample]);
    }
    std::vector<Image> images(samples.size());
    pool.for_each(batch.count, [&](int64_t i, int) {
      Image image = source_.load(samples[i]);
      images[i] =
          framing_.apply(layout_.channels == 1 ? to_grey(std::move(image)) : std::move(image));
    });
    source_.release();

    const ImageSize size = images.at(0).size;
    check_fit(size);
    Tensor values(DType::kFloat32, layout_.shape(fixed_batch(input_).value_or(batch.count), size));
    pool.for_each(batch.count, [&](int64_t i, int) {
      if (images[i].size != size) fail("the images of a batch differ in size");
      normalise(images[i], values.rows(i, i + 1).mutable_values<float>().data());
    });
    repeat_last_row(values, batch.count);
    batch.inputs.push_back(values.cast(input_.type.dtype));
    return batch;
  }

 private:
  void check_fit(ImageSize size) const {
    const ImageSize wanted = layout_.size;
    if ((wanted.height == 0 || wanted.height == size.height) &&
        (wanted.width == 0 || wanted.width == size.width)) {
      return;
    }
    bad_input("preprocessing gives images of {}x{}, but {}; change --resize or --crop", size.height,
              size.width, describe_input(input_));
  }

  /// A grey image fills every channel.
  void normalise(const Image& image, float* target) const {
    const int64_t pixels = image.size.height * image.size.width;
    const int64_t step = layout_.channels_last ? layout_.channels : 1;
    for (int channel = 0; channel < layout_.channels; ++channel) {
      const int colour = bgr_ ? 2 - channel : channel;
      const uint8_t* levels = image.pixels.data() + (image.channels == 1 ? 0 : colour);
      float* plane = target + channel * (layout_.channels_last ? 1 : pixels);
      const LevelTable& table = tables_[channel];
      for (int64_t i = 0; i < pixels; ++i) plane[i * step] = table[levels[i * image.channels]];
    }
  }

  ImageSource source_;
  Port input_;
  ImageLayout layout_;
  Framing framing_;
  std::vector<LevelTable> tables_;
  bool bgr_;
  int64_t batch_size_ = 1;
};

}  // namespace

std::shared_ptr<const Dataset> prepare_images(ImageSource source, const Port& input,
                                              const Preprocessing& preprocessing) {
  return std::make_shared<ImageDataset>(std::move(source), input, preprocessing);
}

}  // namespace bitfold
