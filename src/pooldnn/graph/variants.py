"""A model whose sizes are open: imported once, and again only for sizes that break an assumption.

Importing is traced, so it leaves guards, such as that two inputs are equally long. Sizes that fail
them are imported anew. That either raises the model's own error, or gives another variant, as when
one of the two lengths is 1 and so broadcasts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from pooldnn.core.errors import InvalidArguments, OutOfMemory
from pooldnn.core.lazy import planning
from pooldnn.core.stored import Stored
from pooldnn.core.trace import Trace
from pooldnn.graph.solving import sizes_past_last_guard, sizes_within_guards

Built = TypeVar("Built")

_VARIANTS_KEPT = 16  # the latest. Each has weights of its own, and most models need one.
_MOST_TRIES, _MOST_CAUGHT_UP = 8, 4
_TYPICAL_EXTENTS = {1: 128, 2: 128, 3: 448, 4: 448}  # by rank: tokens, samples, and pictures
_TYPICAL_DEPTH = 64


class Size(NamedTuple):
    """An open size of a model's inputs."""

    name: str
    typical: int  # what strategies are chosen for
    may_be_zero: bool = False  # typically so, as a padding may be

    @classmethod
    def of_axis(cls, name: str, axis: int, rank: int) -> Size:
        """The size of an axis, or at rank 0 of an element. The first of several is a batch."""
        typical = 1 if axis == 0 < rank - 1 else _TYPICAL_EXTENTS.get(rank or 1, _TYPICAL_DEPTH)
        return cls(name, typical, may_be_zero=not rank)


@dataclass(frozen=True, eq=False)
class _Variant(Generic[Built]):
    holds: Callable[..., object]
    built: Built
    first: Sequence[int]  # the sizes that it was built at


class Variants(Stored, Generic[Built], without="_build"):
    """A model's variants, each made by `build` from a trace, which that must leave open."""

    def __init__(self, sizes: Sequence[Size], build: Callable[[Trace], Built]) -> None:
        self.sizes, self._build = sizes, build
        self._variants: list[_Variant[Built]] = []

    def at(self, values: Sequence[int]) -> Built:
        """The variant for these sizes. Threads that meet a new one build it once."""
        if (found := self._find(values)) is None:
            with planning():
                found = self._find(values) or self._add(self._trace(values))
        return found.built

    def try_typical(self) -> Built | None:
        """Build a first variant, so that a fault of the model shows now.

        An error is the model's own if `build` compared no size for it, at two sets of sizes. Where
        it did, this tries sizes that tip the comparison over. It gives None if none are found.
        """
        values, is_suspect = [size.typical for size in self.sizes], False
        for _ in range(_MOST_TRIES):
            trace = self._trace(values)
            try:
                return self._add(trace).built
            except OutOfMemory:  # of a constant that follows from sizes
                values = [(n + 7) // 8 for n in values]
                continue
            except InvalidArguments:
                if is_suspect and not trace.last_guard:
                    raise
            is_suspect = not trace.last_guard
            other = [2 * n for n in values] if is_suspect else sizes_past_last_guard(trace)
            if other is None:
                break
            values = other
        return None

    def catch_up(self, stored: Variants[Built]) -> Iterator[tuple[Built, Built]]:
        """Build the latest variants of a stored one of the same model. Give each with its twin."""
        for each in stored._variants[-_MOST_CAUGHT_UP:]:
            yield self.at(each.first), each.built

    def _find(self, values: Sequence[int]) -> _Variant[Built] | None:
        return next((each for each in self._variants if each.holds(*values) is not None), None)

    def _trace(self, values: Sequence[int]) -> Trace:
        trace = Trace()
        for size, value in zip(self.sizes, values, strict=True):
            trace.symbol(size.name, value, value)
        return trace

    def _add(self, trace: Trace) -> _Variant[Built]:
        built, first = self._build(trace), [each.value for each in trace.symbols]
        # Were the typical sizes those that first met it, later results would depend on them.
        usual = tuple(size.typical for size in self.sizes)
        with_zeros = tuple(0 if size.may_be_zero else size.typical for size in self.sizes)
        starts = dict.fromkeys([usual, with_zeros])
        solutions = (sizes_within_guards(trace, start) for start in starts)
        if typical := next(filter(None, solutions), None):
            trace.make_typical(typical)
        else:  # its own sizes are then the typical ones, so it must serve no others
            trace.pin_all_sizes()
        trace.close()
        variant = _Variant(trace.function(()), built, first)
        self._variants = [*self._variants[1 - _VARIANTS_KEPT :], variant]
        return variant
