"""The median and the mode, which need a window's values in order and not only a running total."""
