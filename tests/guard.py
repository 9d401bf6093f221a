"""Tensors between guard pages, shared with the fuzzer."""

from tools.fuzz.guard import SIDES, Guarded, guarded_bytes

__all__ = ["SIDES", "Guarded", "guarded_bytes"]
