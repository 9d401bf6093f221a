"""PyTorch's pooling modules on pooldnn's kernels. `convert(model)` puts them in place."""

from pooldnn.integrations.extras import requiring

with requiring("torch"):
    from pooldnn.integrations.torch.modules import convert

__all__ = ["convert"]
