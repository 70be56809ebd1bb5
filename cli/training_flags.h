// What `quantize` and `train` share: the options of training, and its checkpoints.
#pragma once

#include <string>

#include "command.h"
#include "train/checkpoints.h"
#include "train/options.h"

namespace bitfold::cli {

inline constexpr int64_t kMaxEpochs = 100000;

void add_training_options(Parser training, TrainOptions& options);

/// Beside the output.
Checkpoints checkpoints_for(const std::string& output);

/// Shows a line on stderr while the command is at work.
void announce(const std::string& line);

}  // namespace bitfold::cli
