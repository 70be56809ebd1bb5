// What each command prints for a person, warnings aside.
#pragma once

#include <string>

#include "measure/benchmark.h"
#include "measure/evaluation.h"
#include "measure/inspection.h"
#include "quantize/quantize.h"
#include "report/run_digest.h"

namespace bitfold {

std::string summary_of(const QuantizeResult& result);
std::string summary_of(const Evaluation& result);
std::string summary_of(const RunDigest& result);
std::string summary_of(const Benchmark& result);
std::string summary_of(const Inspection& result);

}  // namespace bitfold
