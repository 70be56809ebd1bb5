bitfold_layer(quantize bitfold_numerics bitfold_onnx bitfold_train)
# Otherwise GCC leaves loops that compare floats scalar, and those see every activation.
target_compile_options(bitfold_quantize PRIVATE -fno-trapping-math)
