bitfold_layer(onnx bitfold_graph)
