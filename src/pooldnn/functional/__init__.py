"""One-line calls on arrays. They go through the same dispatch as primitives."""
