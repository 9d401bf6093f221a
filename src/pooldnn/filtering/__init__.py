"""Filters whose result has its input's shape: what `pooldnn.ndimage` runs on."""
