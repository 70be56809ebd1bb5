// What `--json` prints: one object, on lines that end in a newline. Keys are added, never renamed.
#pragma once

#include <span>
#include <string>

#include "measure/benchmark.h"
#include "measure/evaluation.h"
#include "measure/inspection.h"
#include "quantize/quantize.h"
#include "report/run_digest.h"
#include "train/fine_tune.h"

namespace bitfold {

/// Each takes every warning of the command, so those in the result itself are not read.
std::string json_of(const QuantizeResult& result, std::span<const std::string> warnings);
std::string json_of(const Evaluation& result, std::span<const std::string> warnings);
std::string json_of(const RunDigest& result, std::span<const std::string> warnings);
std::string json_of(const Benchmark& result, std::span<const std::string> warnings);
std::string json_of(const Inspection& result, std::span<const std::string> warnings);
std::string json_of(const TrainResult& result, std::span<const std::string> warnings);
std::string json_of(const Error& error, std::span<const std::string> warnings);

}  // namespace bitfold
