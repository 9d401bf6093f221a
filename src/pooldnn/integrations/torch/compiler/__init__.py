"""The backend of `torch.compile`: ATen graphs become networks."""
