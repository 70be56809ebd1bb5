bitfold_layer(graph bitfold_base)
