// Each fuzzer defines read_untrusted(). It may throw an Error; anything else is a finding.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/tensor.h"

namespace bitfold {

/// Takes a file as a uint8 vector.
void read_untrusted(const Tensor& file);

}  // namespace bitfold

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using bitfold::Tensor;
  try {
    bitfold::read_untrusted(
        Tensor::view(bitfold::DType::kUint8, {static_cast<int64_t>(size)}, data));
  } catch (const bitfold::Error&) {
    return 0;
  }
  return 0;
}
