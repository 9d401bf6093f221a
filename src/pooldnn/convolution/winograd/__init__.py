"""Winograd convolution: tiles are transformed, multiplied point by point, and transformed back."""
