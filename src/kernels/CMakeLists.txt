bitfold_layer(kernels bitfold_base)
