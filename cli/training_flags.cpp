#include "training_flags.h"

#include <cstdio>

#include "base/cluster.h"
#include "shared_options.h"
#include "train/augmentation.h"

namespace bitfold::cli {

void add_training_options(Parser training, TrainOptions& options) {
  training.add_enum<Optimizer>("--optimizer", "Default adamw; sgd has momentum 0.9",
                               {"adamw", "sgd"}, options.optimizer);
  training.add_number({"--learning-rate", "X", "The peak (default: suited to each channel)"}, 1e-12,
                      1e6, options.learning_rate);
  training.add_number(
      {"--weight-decay", "X", fmt::format("Of float weights (default {})", options.weight_decay)},
      0.0, 10.0, options.weight_decay);
  training.add_number<int64_t>({"--train-batch", "N", "Samples in each step (default: up to 128)"},
                               1, kMaxBatch, options.batch);
  training.add(
      {"--augment", "auto|none|crop+flip+mix", "For images; any of the three (default auto)"},
      [&options](const std::string& value) {
        if (value != "auto") options.augmentation = augmentation_named(value);
      });
  training.add_number(
      {"--distill", "SHARE", "Of the loss, from the teacher; 1 ignores labels (default 0.6)"}, 0.0,
      1.0, options.distill);
  training.add_choice("--precision", "Default auto: bfloat16 where the CPU has it",
                      {"auto", "float32"}, {},
                      [&options](size_t index) { options.bfloat16 = index == 0; });
}

Checkpoints checkpoints_for(const std::string& output) {
  return Checkpoints(output + ".checkpoints");
}

void announce(const std::string& line) {
  if (cluster().leads()) std::fputs(line.c_str(), stderr);
}

}  // namespace bitfold::cli
