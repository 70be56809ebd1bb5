bitfold_layer(base fmt::fmt Threads::Threads)
