bitfold_layer(passes bitfold_ops)
