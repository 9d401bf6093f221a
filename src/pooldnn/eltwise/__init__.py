"""The output stage as a primitive of its own: activations, arithmetic and reorders."""
