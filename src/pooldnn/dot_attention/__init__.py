"""Scaled dot-product attention, in kernels that never hold all the scores."""
