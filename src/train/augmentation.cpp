#include "train/augmentation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "data/text.h"
#include "measure/predictions.h"
#include "runtime/session.h"

namespace bitfold {
namespace {

constexpr std::array<std::pair<std::string_view, bool Augmentation::*>, 3> kAugmentationNames{
    {{"crop", &Augmentation::crop}, {"flip", &Augmentation::flip}, {"mix", &Augmentation::mix}}};

/// One sample, as planes of pixels that hold `depth` values each.
struct Planes {
  int64_t count, height, width, depth;

  int64_t colours() const { return count * depth; }
  int64_t size() const { return count * height * width * depth; }
  int64_t at(int64_t plane, int64_t y, int64_t x) const {
    return ((plane * height + y) * width + x) * depth;
  }
};

std::optional<Planes> planes_of(const Batch& batch) {
  constexpr int64_t kLeastSide = 8;
  if (batch.inputs.size() != 1 || batch.inputs[0].rank() != 4) return std::nullopt;
  const Shape& shape = batch.inputs[0].shape();
  for (const Planes planes :
       {Planes{shape[1], shape[2], shape[3], 1}, Planes{1, shape[1], shape[2], shape[3]}}) {
    if ((planes.colours() == 1 || planes.colours() == 3) &&
        std::min(planes.height, planes.width) >= kLeastSide) {
      return planes;
    }
  }
  return std::nullopt;
}

/// The edge repeats into what a shift uncovers.
void move_image(const Planes& planes, Augmentation augmentation, std::mt19937_64& random,
                const float* source, float* target) {
  const auto shift = [&](int64_t side) {
    const int64_t most = augmentation.crop ? side / 8 : 0;
    return static_cast<int64_t>(random() % (2 * most + 1)) - most;
  };
  const int64_t down = shift(planes.height);
  const int64_t right = shift(planes.width);
  const bool mirrored = augmentation.flip && random() % 2 == 1;
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    for (int64_t y = 0; y < planes.height; ++y) {
      const float* line =
          source + planes.at(plane, std::clamp<int64_t>(y - down, 0, planes.height - 1), 0);
      for (int64_t x = 0; x < planes.width; ++x) {
        const int64_t column =
            std::clamp<int64_t>((mirrored ? planes.width - 1 - x : x) - right, 0, planes.width - 1);
        for (int64_t i = 0; i < planes.depth; ++i) *target++ = line[column * planes.depth + i];
      }
    }
  }
}

/// A quarter of the images stay pure. The others get a blend or a rectangle of `other`.
void mix_image(const Planes& planes, std::mt19937_64& random, const float* other, float* target) {
  const float share = static_cast<float>(random() % 1024) / 2048;
  const uint64_t kind = random() % 8;
  if (kind < 2) return;
  if (kind < 5) {
    for (int64_t i = 0; i < planes.size(); ++i) target[i] += share * (other[i] - target[i]);
    return;
  }
  const auto height = static_cast<int64_t>(static_cast<float>(planes.height) * std::sqrt(share));
  const auto width = static_cast<int64_t>(static_cast<float>(planes.width) * std::sqrt(share));
  const auto top = static_cast<int64_t>(random() % (planes.height - height + 1));
  const auto left = static_cast<int64_t>(random() % (planes.width - width + 1));
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    for (int64_t y = top; y < top + height; ++y) {
      const int64_t at = planes.at(plane, y, left);
      std::copy_n(other + at, width * planes.depth, target + at);
    }
  }
}

}  // namespace

std::string name_of(Augmentation augmentation) {
  std::vector<std::string_view> names;
  for (const auto& [name, field] : kAugmentationNames) {
    if (augmentation.*field) names.push_back(name);
  }
  return names.empty() ? "none" : join(names, "+");
}

Augmentation augmentation_named(std::string_view name) {
  Augmentation augmentation;
  if (name == "none") return augmentation;
  for (const std::string_view part : split(name, "+,")) {
    const auto* found =
        std::ranges::find(kAugmentationNames, part, [](auto entry) { return entry.first; });
    if (found == kAugmentationNames.end()) {
      bad_input("--augment {}: give auto, none, or some of crop+flip+mix", name);
    }
    augmentation.*found->second = true;
  }
  return augmentation;
}

bool holds_images(const Batch& batch) {
  return planes_of(batch).has_value();
}

Batch augmented(Batch batch, Augmentation augmentation, uint64_t first_seed, ThreadPool& pool) {
  const std::optional<Planes> found = planes_of(batch);
  if (!found || augmentation == Augmentation{}) return batch;
  const Planes planes = *found;
  const Tensor source = batch.inputs[0].cast(DType::kFloat32);
  Tensor target(DType::kFloat32, source.shape());
  const int64_t samples = source.shape()[0];
  pool.for_each(samples, [&](int64_t sample, int) {
    std::mt19937_64 random(first_seed + sample);
    const float* images = source.values<float>().data();
    float* image = target.mutable_values<float>().data() + sample * planes.size();
    move_image(planes, augmentation, random, images + sample * planes.size(), image);
    if (augmentation.mix && (sample ^ 1) < samples) {
      mix_image(planes, random, images + (sample ^ 1) * planes.size(), image);
    }
  });
  batch.inputs[0] = target.cast(batch.inputs[0].dtype());
  return batch;
}

Augmentation suitable_augmentation(const Graph& judge, const std::shared_ptr<const Dataset>& data,
                                   double distill, ThreadPool& pool) {
  constexpr int64_t kTrialSamples = 256;
  constexpr double kMostLost = 0.04;
  const std::optional<Planes> planes = planes_of(first_sample(*data, pool));
  if (!planes || data->whole_feeds()) return {};
  const bool mix = distill > 0.5;
  if (distill == 1) return {true, true, mix};

  std::vector<int64_t> samples = shuffled_indices(data->size(), 0);
  samples.resize(std::min(data->size(), kTrialSamples));
  Session session(Model(judge), pool);
  int64_t classes = 1;
  const auto accuracy = [&](Augmentation augmentation) {
    double right = 0;
    uint64_t seed = 0;
    for_each_batch(*subset(data, samples), pool, [&](const Batch& batch) {
      const Tensor images = augmented(batch, augmentation, seed += batch.count, pool).inputs[0];
      const std::optional<Predictions> seen =
          predictions_of(session.run({&images, 1}), images.shape()[0]);
      for (int64_t i = 0; seen && i < batch.count; ++i) right += seen->top[i] == batch.labels[i];
      if (seen) classes = seen->classes;
    });
    return right / static_cast<double>(samples.size());
  };
  const double plain = accuracy({});
  // A model that has yet to learn cannot tell. Photos are in colour, and most scripts in grey.
  if (plain < 0.3 + 0.7 / static_cast<double>(classes)) return {true, planes->colours() == 3, mix};
  return {accuracy({.crop = true}) > plain - kMostLost,
          accuracy({.flip = true}) > plain - kMostLost, mix};
}

}  // namespace bitfold
