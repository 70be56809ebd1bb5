bitfold_layer(numerics bitfold_base)
