"""`./x reproduce`: every method on the CIFAR-10 VGG. See docs/benchmarks.md."""
