// What each command prints for a person, warnings aside.
#pragma once

#include <string>

#include "measure/benchmark.h"
#include "measure/evaluation.h"
#include "measure/inspection.h"
#include "quantize/quantize.h"
#include "report/run_digest.h"
#include "train/fine_tune.h"

namespace bitfold {

std::string summary_of(const QuantizeResult& result);
std::string summary_of(const Evaluation& result);
std::string summary_of(const RunDigest& result);
std::string summary_of(const Benchmark& result);
std::string summary_of(const Inspection& result);
std::string summary_of(const TrainResult& result);

/// A line to show as soon as it is known.
std::string line_of(const Stage& stage);
std::string line_of(const EpochResult& epoch);

/// The part of a summary that tells of training and pruning; empty if neither was allowed.
std::string stages_text(const QuantizeResult& result);

}  // namespace bitfold
