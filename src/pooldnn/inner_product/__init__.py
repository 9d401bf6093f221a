"""The inner product, which runs on the kernels of convolution."""
