"""Convolution and deconvolution: descriptors, packed weights, the reference and the kernels."""
