"""The pooling primitive: its descriptor, its implementations and their kernels."""
