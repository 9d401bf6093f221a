"""From arrays to the variant of a model that takes them, and to the values of its symbols.

A model's names for its sizes are only hints. Two sizes are one symbol if they have one name and are
in fact equal. So `a[N], b[N]` has one signature for equal lengths, and another for all the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from pooldnn.core.cache import Cache
from pooldnn.core.dtypes import parse_dtype
from pooldnn.core.lazy import compiling
from pooldnn.core.stored import Stored
from pooldnn.core.symbols import Expression
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.recipes import listed
from pooldnn.graph.ir.values import Value
from pooldnn.graph.variants import Size, Variants
from pooldnn.integrations.onnx.inputs import UNNAMED, Form, Input, hollow

Built = TypeVar("Built")
Known = Form | Value | None  # of an input: a value if it lists sizes, and None if it is no tensor
_SIGNATURES_KEPT = 64


class _Assumed(NamedTuple):
    """What a variant assumes of one input. A symbol is its number as text."""

    dtype: Any = None  # None if it is no tensor
    dims: tuple[int | str, ...] = ()
    elements: tuple[int | str, ...] | bytes | None = None  # the sizes that it lists, or else bytes


Signature = tuple[_Assumed, ...]


class BySignature(Stored, Generic[Built], without="_build _usual"):
    """What `build` makes of inputs with open sizes, by their names and the trace of those sizes.

    `usual` has an earlier stage's sizes by name, whose typical values these take. Those are read
    late: until that stage is built, they are those of the call that first met it.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        build: Callable[[dict[str, Known], Trace], Built],
        usual: Mapping[str, Expression] | None = None,
    ) -> None:
        self._inputs, self._build, self._usual = inputs, build, usual or {}
        has_constants = any(each.is_constant for each in inputs)
        self._variants: Cache[Variants[Built]] = Cache(1 if has_constants else _SIGNATURES_KEPT)

    def __getstate__(self) -> dict[str, Any]:
        """A signature with a constant holds a caller's data, which must not reach the disk."""
        is_private = any(each.is_constant for each in self._inputs)
        return super().__getstate__() | ({"_variants": Cache(1)} if is_private else {})

    def catch_up(self, stored: BySignature[Any]) -> None:
        """Plan all that a stored one of the same model can run."""
        for signature, its in stored._variants.items():
            own: Variants[Any] = self._variants.get(signature) or self._new(signature, its.sizes)
            for built, twin in own.catch_up(its):
                built.catch_up(twin)

    def at(self, arrays: Sequence[Any]) -> tuple[Built, list[int]]:
        """The variant for these inputs, and the values of its symbols."""
        symbols = _Symbols()
        signature = tuple(map(symbols.of_array, self._inputs, arrays))
        return self._of(signature, symbols).at(symbols.values), symbols.values

    def try_typical(self) -> Built | None:
        """The variant for typical sizes, or None if there is none or an input has no rank."""
        if any(x.dims is None or x.dtype is None or x.is_constant for x in self._inputs):
            return None
        symbols = _Symbols()
        return self._of(tuple(map(symbols.as_declared, self._inputs)), symbols).try_typical()

    def _of(self, signature: Signature, symbols: _Symbols) -> Variants[Built]:
        if found := self._variants.get(signature):
            return found
        usual = self._usual
        sizes = [
            Size(name, usual[name].typical) if name in usual else Size.of_axis(name, *place)
            for name, *place in symbols.axes
        ]
        return self._new(signature, sizes)

    def _new(self, signature: Any, sizes: Sequence[Size]) -> Variants[Built]:
        # It must not hold `self`, or only the collector would free the weights.
        build, names = self._build, [each.name for each in self._inputs]

        def traced(trace: Trace) -> Built:
            known = (_known(trace.symbols, *each) for each in signature)
            return build(dict(zip(names, known, strict=True)), trace)

        with compiling:
            found = self._variants.get(signature)
            return found or self._variants.put(signature, Variants(sizes, traced))


class _Symbols:
    """The open sizes of one call."""

    def __init__(self) -> None:
        self.axes: list[tuple[str, int, int]] = []  # the name, the axis and the rank of each
        self.values: list[int] = []
        self._numbers: dict[tuple[str, int], str] = {}

    def of_array(self, declared: Input, array: Any) -> _Assumed:
        if not isinstance(array, np.ndarray | np.generic):
            return _Assumed()
        hints, shape = declared.dims, array.shape
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if declared.is_constant:
            return _Assumed(dtype, shape, np.asarray(array, dtype).tobytes())
        hints = hints if hints and len(hints) == len(shape) else (UNNAMED,) * len(shape)
        elements = declared.elements and self._named(declared.elements, array.ravel().tolist(), 0)
        return _Assumed(dtype, self._named(hints, shape, len(shape)), elements)

    def as_declared(self, declared: Input) -> _Assumed:
        dims = declared.dims or ()
        elements = declared.elements and self._named(declared.elements, declared.elements, 0)
        return _Assumed(declared.dtype, self._named(dims, dims, len(dims)), elements)

    def _named(
        self, hints: Iterable[int | str], values: Iterable[Any], rank: int
    ) -> tuple[int | str, ...]:
        named = list(values)
        for axis, hint in enumerate(hints):
            if isinstance(hint, str):
                if hint == UNNAMED or (hint, named[axis]) not in self._numbers:
                    self._numbers[hint, named[axis]] = str(len(self.values))
                    self.axes.append((hint, axis, rank))
                    self.values.append(named[axis])
                named[axis] = self._numbers[hint, named[axis]]
        return tuple(named)


def _known(symbols: Sequence[Any], dtype: Any, dims: Any, elements: Any) -> Known:
    def sizes(named: Iterable[int | str]) -> tuple[int, ...]:
        return tuple(symbols[int(each)] if isinstance(each, str) else each for each in named)

    if dtype is None:
        return None
    if isinstance(elements, bytes):
        return Value.of(np.frombuffer(elements, dtype).reshape(dims))
    if elements:
        return listed(np.array(sizes(elements), object).reshape(sizes(dims)), parse_dtype(dtype))
    return Form(sizes(dims), dtype)


def key_of(inputs: Iterable[Input], arrays: Iterable[Any]) -> tuple[Any, ...]:
    """A key that is equal for arrays that have one signature and one set of sizes."""
    return tuple(
        (
            getattr(x, "shape", None),
            getattr(x, "dtype", None),
            (each.elements or each.is_constant) and x.tobytes(),
        )
        for each, x in zip(inputs, arrays, strict=True)
    )


def arrays_with(key: Iterable[tuple[Any, Any, Any]]) -> list[Any]:
    """Arrays whose `key_of` is that key. They take no memory."""
    return [
        np.frombuffer(data, dtype).reshape(shape) if data else hollow(shape or (), dtype)
        for shape, dtype, data in key
    ]
