#include "data/npy.h"

#include "fuzzer.h"

void bitfold::read_untrusted(const Tensor& file) {
  parse_npy(file).load().cast(DType::kFloat32);
}
