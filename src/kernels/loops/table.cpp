// Compiled once for each kernel set, with that set's flags, namespace and vector trait.
#include "kernels/kernel_set.h"
#include "kernels/loops/attention.h"
#include "kernels/loops/depthwise.h"
#include "kernels/loops/elementwise.h"
#include "kernels/loops/flat_depthwise.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/moves.h"
#include "kernels/loops/paired.h"
#include "kernels/loops/planes.h"
#include "kernels/loops/pooling.h"
#include "kernels/loops/transpose.h"
#include "kernels/loops/winograd.h"

namespace bitfold::BITFOLD_SET {

extern constinit const KernelSet kTable{
    .name = BITFOLD_SET_NAME,
    .elementwise = {unary, binary, byte_binary, lookup, quantize, dequantize, transpose, extremes},
    .planes = {combine_planes, compare_floats, select_words, reduce_rows, reduce_columns},
    .rows = {normalize_row, softmax_row},
    .int8_attention = kAttention<I32>,
    .float_attention = kAttention<F32>,
    .int8_gemm = kGemm<Int8Arithmetic>,
    .float_gemm = kGemm<FloatArithmetic>,
    .paired_gemm = kPaired,
    .winograd = kWinograd,
    .int8_depthwise = kDepthwise<Int8Arithmetic>,
    .float_depthwise = kDepthwise<FloatArithmetic>,
    .flat_depthwise = kFlatDepthwise,
    .pick_bytes = pick_bytes,
    .copy_rows = copy_rows,
    .widen_halves = widen_halves,
    .max_pool = max_pool,
    .average_pool = average_pool,
    .widen = widen,
    .spin_dot_products = spin_dot_products,
};

}  // namespace bitfold::BITFOLD_SET
