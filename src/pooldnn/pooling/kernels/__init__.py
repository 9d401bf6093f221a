"""The generator of pooling kernels: one module a strategy, and the parts that they share."""
