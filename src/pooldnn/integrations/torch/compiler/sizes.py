"""PyTorch's symbolic sizes as our expressions, and the layouts of tensors over those."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.types import py_sym_types
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Unimplemented
from pooldnn.core.symbols import called, greatest, least, same
from pooldnn.graph.ir.values import Shape
from pooldnn.graph.variants import Size

Symbol = Any  # SymPy's, in which PyTorch spells its sizes

DTYPES = {getattr(torch, each.long_name): each for each in DType if each != DType.bf16}
# By the name of SymPy's class.
_OF_INTEGERS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": greatest,
    "Min": least,
}


class OpenSize(NamedTuple):
    """One of a graph's symbols, and the argument that holds its value."""

    symbol: Symbol
    position: int
    size: Size


def open_sizes(examples: Sequence[Any], nodes: Iterable[fx.Node]) -> list[OpenSize]:
    """The symbols in these nodes' shapes and numbers. Strides and offsets may have more."""
    seen = [each.meta.get("val") for node in nodes for each in (node, *node.all_input_nodes)]
    sizes = tree_leaves([[*x.shape] if isinstance(x, Tensor) else x for x in tree_leaves(seen)])
    needed = free_symbols([each for each in sizes if isinstance(each, py_sym_types)])
    places: dict[Symbol, tuple[int, int]] = {
        extent.node.expr: (axis, x.ndim)  # type: ignore[attr-defined]
        for x in reversed(examples)
        if isinstance(x, Tensor)
        for axis, extent in enumerate(x.shape)
        if isinstance(extent, torch.SymInt)
    }
    found = {}
    for position, x in enumerate(examples):
        if isinstance(x, torch.SymInt) and (symbol := x.node.expr) in needed:
            name, usual, _ = Size.of_axis(str(symbol), *places.get(symbol, (0, 1)))
            allowed = x.node.shape_env.bound_sympy(symbol)  # such as the length of a table
            typical = int(min(max(usual, allowed.lower), allowed.upper))
            found[symbol] = OpenSize(symbol, position, Size(name, typical))
    return list(found.values())


def is_in_memory(x: Tensor) -> bool:
    """Whether a tensor's memory holds its values, unlike a lazy negation's or a lazy zero's."""
    return not (x.is_neg() or x._is_zerotensor())


def is_plain(x: Any) -> bool:
    """Whether it is a tensor of a kind that networks can read."""
    is_strided = isinstance(x, Tensor) and x.layout == torch.strided
    return is_strided and x.is_cpu and x.dtype in DTYPES and is_in_memory(x)


class DenseLayout(NamedTuple):
    """A tensor as it lies without gaps or repeats."""

    shape: Shape
    strides: Shape
    order: list[int]  # the axes from the outermost to the innermost
    dtype: torch.dtype


class Sizes:
    """Works out PyTorch's sizes from the values of its symbols: numbers, or our expressions.

    A size that depends on any other symbol, as the length of `nonzero` does, is `Unimplemented`.
    """

    def __init__(self, symbols: Sequence[Symbol], values: Sequence[Any]) -> None:
        self.values = tuple(values)
        self._known = dict(zip(symbols, values, strict=True))

    def of(self, size: Any) -> Any:
        """The value of a number, which may be symbolic."""
        return self._translated(size.node.expr) if isinstance(size, py_sym_types) else size

    def knows(self, size: Any) -> bool:
        """Whether it is a symbolic number that `of` can work out."""
        return isinstance(size, py_sym_types) and self._known.keys() >= size.node.expr.free_symbols

    def shape(self, x: Any) -> Shape:
        """A tensor's shape, or `Unimplemented` if it is empty or networks cannot read it."""
        if not is_plain(x):
            what = f"{x.dtype} on {x.device}" if isinstance(x, Tensor) else type(x).__name__
            raise Unimplemented(f"networks cannot read one of its values ({what})")
        if 0 in (shape := tuple(map(self.of, x.shape))):
            raise Unimplemented(f"it has an empty tensor, of shape {shape}")
        return shape

    def layout(self, x: Any) -> DenseLayout:
        """A tensor's dense layout, in the order of its strides. An unknown stride is a long one.

        Axes of one element or of repeats keep their places.
        """
        shape, given = self.shape(x), [math.inf] * x.ndim
        for axis, stride in enumerate(x.stride()):
            with suppress(Unimplemented):
                given[axis] = self.of(stride)
        real = [a for a, extent in enumerate(shape) if not (same(extent, 1) or same(given[a], 0))]
        ranked = iter(sorted(real, key=lambda axis: -given[axis]))
        order = [next(ranked) if axis in real else axis for axis in range(x.ndim)]
        strides, step = list[Any](given), 1
        for axis in reversed(order):
            if not same(shape[axis], 1) or given[axis] is math.inf:
                strides[axis] = step
            step *= shape[axis]
        return DenseLayout(shape, tuple(strides), order, x.dtype)

    def _translated(self, expr: Any) -> Any:
        if expr not in self._known:
            self._known[expr] = self._worked_out(expr)
        return self._known[expr]

    def _worked_out(self, expr: Any) -> Any:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            raise Unimplemented("it has a size that depends on data")
        function = _OF_INTEGERS.get(type(expr).__name__)
        if function and all(each.is_integer for each in expr.args):
            return reduce(function, map(self._translated, expr.args))
        if expr.is_Pow and expr.base.is_integer and expr.exp.is_Integer and expr.exp > 0:
            return math.prod([self._translated(expr.base)] * int(expr.exp))
        symbols = tuple(sorted(expr.free_symbols, key=str))
        return called(_InPython(expr, symbols), *map(self._translated, symbols))


@dataclass(frozen=True)
class _InPython:
    """One of PyTorch's expressions, as a function of plain numbers."""

    expr: Any
    symbols: tuple[Symbol, ...]

    def __call__(self, *numbers: int) -> Any:
        given = dict(zip(self.symbols, numbers, strict=True))
        result = sympy_interp(PythonReferenceAnalysis, given, self.expr)
        return int(result) if self.expr.is_integer else result
