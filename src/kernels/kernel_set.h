// A kernel set is the source in kernels/loops/, compiled for one instruction set. Integer kernels
// give the same bits in every set.
#pragma once

#include <span>
#include <string_view>

#include "kernels/attention.h"
#include "kernels/elementwise.h"
#include "kernels/gemm.h"
#include "kernels/moves.h"
#include "kernels/planes.h"
#include "kernels/rows.h"
#include "kernels/window.h"
#include "kernels/winograd.h"

namespace bitfold {

struct KernelSet {
  const char* name;
  ElementwiseKernels elementwise;
  PlaneKernels planes;
  RowKernels rows;
  AttentionKernel int8_attention;
  AttentionKernel float_attention;
  GemmKernel int8_gemm;
  GemmKernel float_gemm;
  /// On the panels of `int8_gemm`. Null in some sets.
  PairedKernel paired_gemm;
  WinogradKernels winograd;
  DepthwiseKernel int8_depthwise;
  DepthwiseKernel float_depthwise;
  /// Null in some sets.
  void (*flat_depthwise)(const FlatDepthwiseCall& call);
  void (*pick_bytes)(const BytePick& pick, const uint8_t* x, int64_t x_stride, uint8_t* y,
                     int64_t y_stride, int64_t rows);
  /// Copies `count` bytes of each row.
  void (*copy_rows)(const uint8_t* x, int64_t x_stride, uint8_t* y, int64_t y_stride, int64_t rows,
                    int64_t count);
  /// From fp16.
  void (*widen_halves)(const uint16_t* x, float* y, int64_t count);
  void (*max_pool)(const PoolCall& call);
  void (*average_pool)(const PoolCall& call);
  /// Copies bytes into int16, for an int8_gemm that wants them so.
  void (*widen)(const uint8_t* x, int16_t* y, int64_t count);
  /// Runs the int8 dot product on registers alone, and returns how many products that made.
  int64_t (*spin_dot_products)(int64_t turns);
};

/// The sets that this CPU can run, slowest first.
std::span<const KernelSet* const> supported_kernel_sets();

/// Whether this CPU has vector adders that its dot products leave idle.
bool gains_by_paired_products();

/// The set that BITFOLD_ISA names, or else the fastest. Rejects one that this CPU lacks.
const KernelSet& default_kernel_set();

}  // namespace bitfold
