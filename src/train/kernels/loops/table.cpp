// Compiled once for each set of training kernels, with that set's flags, namespace and vector
// trait.
#include "train/kernels/loops/factors.h"
#include "train/kernels/loops/pointwise.h"
#include "train/kernels/loops/product.h"
#include "train/kernels/loops/windows.h"

namespace bitfold::BITFOLD_SET {

extern constinit const TrainingKernels kTable{
    .precision = kPrecision,
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .values_per_word = kWordValues,
    .pack_rows = pack_rows,
    .pack_panel = pack_panel,
    .multiply = multiply,
    .collect = collect,
    .depthwise = depthwise,
    .patches_gradient = patches_gradient,
    .depthwise_input_gradient = depthwise_input_gradient,
    .depthwise_weight_gradient = depthwise_weight_gradient,
    .max_pool_gradient = max_pool_gradient,
    .average_pool_gradient = average_pool_gradient,
    .unary_gradient = unary_gradient,
    .fake_quantize = fake_quantize,
    .fake_quantize_gradient = fake_quantize_gradient,
    .add_column_sums = add_column_sums,
    .column_affine = column_affine,
    .descend = descend,
    .round_weights = round_weights,
    .add_above = add_above,
};

}  // namespace bitfold::BITFOLD_SET
