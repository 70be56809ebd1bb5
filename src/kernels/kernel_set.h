// A kernel set is the source in kernels/loops/, compiled for one instruction set. Integer kernels
// give the same bits in every set.
#pragma once

#include <span>
#include <string_view>

#include "kernels/elementwise.h"

namespace bitfold {

struct KernelSet {
  const char* name;
  ElementwiseKernels elementwise;
};

/// The sets that this CPU can run, slowest first.
std::span<const KernelSet* const> supported_kernel_sets();

/// The set that BITFOLD_ISA names, or else the fastest. Rejects one that this CPU lacks.
const KernelSet& default_kernel_set();

}  // namespace bitfold
