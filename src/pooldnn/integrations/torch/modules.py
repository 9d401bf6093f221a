"""Subclasses of PyTorch's pooling modules. Whatever they do not cover goes to the base class."""

from __future__ import annotations

from operator import attrgetter
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pooldnn.core import checks
from pooldnn.core.cache import Cache
from pooldnn.integrations.torch import eager, operators, transforms
from pooldnn.integrations.torch.plans import DTYPES, PLANS_KEPT, Window

Model = TypeVar("Model", bound=nn.Module)

_windows: Cache[Window] = Cache(PLANS_KEPT)


def _each_axis(value: Any, rank: int) -> tuple[Any, ...]:
    given = value if isinstance(value, (tuple, list)) else (value,)
    values = tuple(int(n) if isinstance(n, np.integer) else n for n in given)
    return values * rank if len(values) == 1 else values


def _sliding(module: Any, alg: str, sizes: torch.Size) -> Window | None:
    rank = len(sizes)
    given = module.kernel_size, module.stride or module.kernel_size, module.padding
    settings = [_each_axis(value, rank) for value in (*given, getattr(module, "dilation", 1))]
    divisor = getattr(module, "divisor_override", None)
    divides = divisor is None or (_are_sizes((divisor,), 1) and divisor > 0)
    if not (divides and all(_are_sizes(values, rank) for values in settings)):
        return None
    for size, kernel, stride, padding, dilation in zip(sizes, *settings, strict=True):
        fits = (kernel - 1) * dilation < size + 2 * padding and 2 * padding <= kernel
        # A dilation above the size can step over the whole input, to which PyTorch answers -inf.
        if not (fits and kernel and stride and 0 < dilation <= size):
            return None
    kernel, stride, padding, dilation = settings
    return Window(alg, kernel, stride, padding, dilation, (), bool(module.ceil_mode), divisor)


def _adaptive(module: Any, alg: str, sizes: torch.Size) -> Window | None:
    given = _each_axis(module.output_size, len(sizes))
    if not _are_sizes(tuple(1 if out is None else out for out in given), len(sizes)) or 0 in given:
        return None
    outs = tuple(size if out is None else out for size, out in zip(sizes, given, strict=True))
    return Window(alg, output_size=outs)


def _are_sizes(values: tuple[Any, ...], rank: int) -> bool:
    return len(values) == rank and all(type(n) is int and 0 <= n <= checks.LIMIT for n in values)


def _operators_apply(x: Any) -> bool:
    if type(x) not in eager.TENSOR_TYPES or x.is_nested or x.layout != torch.strided:
        return False
    return x.is_cpu and not (torch.compiler.is_exporting() or transforms.are_active())


def _autocast_widens(x: Tensor) -> bool:
    """Whether PyTorch would run a 3-D pool of `x` in float32."""
    return x.itemsize == 2 and torch.is_autocast_enabled("cpu")


class _Pooling(nn.Module):
    """The first base of each replacement. The second is PyTorch's module."""

    _rank: int
    _is_max: bool
    _settings: attrgetter[Any]
    _plain_forward: Any

    def _window(self, x: Tensor) -> Window | None:
        if x.dtype not in DTYPES or x.dim() - self._rank not in (1, 2) or x.numel() == 0:
            return None
        include = getattr(self, "count_include_pad", False)
        average = "avg_include_padding" if include else "avg_exclude_padding"
        describe = _adaptive if hasattr(self, "output_size") else _sliding
        return describe(self, "max" if self._is_max else average, x.shape[-self._rank :])

    def _remembered_window(self, x: Tensor) -> Window | None:
        """`_window`, cached: with caches cold from a convolution, it takes as long as a pool."""
        key: Any = type(self), repr(self._settings(self)), x.shape, x.dtype
        window = _windows.get(key)
        if window is None and (window := self._window(x)):
            _windows.put(key, window)
        return window

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        """Pool the input. TorchScript, which runs without Python, compiles only the last line.

        It infers the result's type, so there is no annotation.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._pooled(input)
        return self._plain_forward(input)

    def _pooled(self, input: Tensor) -> Any:
        rank, is_eager = self._rank, eager.applies(input)
        if is_eager:
            window = self._remembered_window(input)
        else:
            window = self._window(input) if _operators_apply(input) else None
        if window is None or (rank == 3 and _autocast_widens(input)):
            return self._plain_forward(input)
        batched = input.dim() == rank + 2
        x = input if batched else input.unsqueeze(0)
        with_indices = self._is_max and bool(self.return_indices)
        trains = x.requires_grad and torch.is_grad_enabled()
        if is_eager and not with_indices:
            outputs = [eager.pool(x, window, trains)]
        else:
            y, workspace = operators.pool(x, with_indices or (trains and self._is_max), *window)
            outputs = [y, operators.indices(workspace, x.shape, *window)] if with_indices else [y]
        # PyTorch drops channels-last in these cases, and a `view` further on may rely on it.
        is_plain_1d_max = isinstance(self, nn.MaxPool1d) and not (trains or with_indices)
        if not batched or is_plain_1d_max or (rank == 3 and not isinstance(self, nn.MaxPool3d)):
            outputs = [(out if batched else out.squeeze(0)).contiguous() for out in outputs]
        return tuple(outputs) if with_indices else outputs[0]


def _subclass(base: Any) -> type[nn.Module]:
    name = base.__name__
    fields = {"_rank": int(name[-2]), "_is_max": "Max" in name, "__doc__": base.__doc__}
    fields |= {"_settings": attrgetter(*vars(base(1)).keys() - vars(nn.Module()).keys())}
    # TorchScript knows a method by its function's name, so an alias would clash with `forward`.
    plain = FunctionType(base.forward.__code__, base.forward.__globals__, "_plain_forward")
    fields |= {plain.__name__: plain}
    return type(name, (_Pooling, base), fields | {"__module__": __name__})


_REPLACEMENTS = {
    base: _subclass(base)
    for kind in ("MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool")
    for base in (getattr(nn, f"{kind}{rank}d") for rank in (1, 2, 3))
}
# Pickles find a class by its module and name, so these names are kept for good.
globals().update({ours.__name__: ours for ours in _REPLACEMENTS.values()})


def convert(model: Model) -> Model:
    """Put pooldnn behind the model's max, average and adaptive pooling modules, and return it.

    The modules change class in place, so they keep their hooks and their place in the model.
    Subclasses of your own are left alone.
    """
    for module in checks.instance("model", model, nn.Module).modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
    return model
