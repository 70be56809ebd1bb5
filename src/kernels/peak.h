#pragma once

#include "kernels/kernel_set.h"

namespace bitfold {

/// The rate of one core's int8 dot products when nothing else holds them up, in billions of
/// multiply-accumulates a second. Takes about 30 ms.
double measure_int8_peak(const KernelSet& kernels);

}  // namespace bitfold
