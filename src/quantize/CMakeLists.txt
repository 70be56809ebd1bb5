bitfold_layer(quantize bitfold_numerics bitfold_onnx bitfold_measure)
# Calibration loops over every activation, and GCC's -O2 leaves loops of unknown length scalar.
target_compile_options(bitfold_quantize PRIVATE -ftree-vectorize -fno-trapping-math)
