"""Layer, RMS and group normalisation."""
