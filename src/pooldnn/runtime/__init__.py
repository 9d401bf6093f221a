"""Dispatch and execution. Nothing here knows a primitive by name."""
