"""Kernels that read, write or find indices as a network runs. They are no public primitives."""
