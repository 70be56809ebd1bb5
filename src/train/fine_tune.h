// `bitfold train`: float training, fine-tuning, and distillation into another architecture.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "measure/evaluation.h"
#include "onnx/model_file.h"
#include "train/trainer.h"

namespace bitfold {

struct EpochResult {
  /// 0 for the model as it was given.
  int64_t epoch = 0;
  /// Over the epoch's last steps.
  std::optional<double> loss;
  /// On the held-out samples, and beside the teacher if there is one.
  Evaluation evaluation;
};

struct FineTuning {
  Graph model;
  std::optional<Graph> teacher;
  std::shared_ptr<const Dataset> data;
  /// If null, a tenth of the data is held out.
  std::shared_ptr<const Dataset> held_out;
  int64_t epochs = 1;
  uint64_t seed = 0;
  TrainOptions options;
  std::function<void(const EpochResult&)> on_epoch = [](const EpochResult&) {};
};

struct TrainResult {
  /// The model of the last epoch. These are the bytes that were evaluated.
  ModelBytes bytes;
  int64_t samples = 0;
  /// The start, and each epoch that was not passed before resuming.
  std::vector<EpochResult> epochs;
  TrainingReport training;
  std::vector<std::string> warnings;
};

TrainResult fine_tune(FineTuning job, ThreadPool& pool, const Progress& progress = ignore_progress);

}  // namespace bitfold
