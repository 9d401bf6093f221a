"""Nearest and linear resampling."""
