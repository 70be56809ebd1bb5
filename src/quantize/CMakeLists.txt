find_package(Eigen3 REQUIRED NO_MODULE)

bitfold_layer(quantize bitfold_numerics bitfold_onnx bitfold_measure)
target_link_libraries(bitfold_quantize PRIVATE Eigen3::Eigen)
# Otherwise GCC leaves loops that compare floats scalar, and those see every activation.
target_compile_options(bitfold_quantize PRIVATE -fno-trapping-math)
