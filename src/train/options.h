#pragma once

#include <cstdint>
#include <optional>

namespace bitfold {

enum class Optimizer { kAdamW, kSgd };

/// What is done to images.
struct Augmentation {
  /// A shift by up to an eighth of each side.
  bool crop = false;
  bool flip = false;
  /// Up to half of another image is blended or pasted in. Only a teacher can say what that shows.
  bool mix = false;

  friend bool operator==(const Augmentation&, const Augmentation&) = default;
};

class Checkpoints;

/// How a model trains. What is absent is chosen to suit the model and the data.
struct TrainOptions {
  Optimizer optimizer = Optimizer::kAdamW;
  /// The peak, as PyTorch counts it. Without it, each channel steps in proportion to its weights.
  std::optional<double> learning_rate;
  /// Each step takes this times the rate off float weights.
  double weight_decay = 0.01;
  /// The samples of each step, over all processes.
  std::optional<int64_t> batch;
  std::optional<Augmentation> augmentation;
  /// The share of a classifier's loss that comes from its teacher; the rest comes from the labels.
  std::optional<double> distill;
  /// Whether layers multiply in bfloat16 where the CPU can.
  bool bfloat16 = true;
  /// Where a run can be taken up again; null for nowhere. It must outlive the training.
  Checkpoints* checkpoints = nullptr;
};

}  // namespace bitfold
