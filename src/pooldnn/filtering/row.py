"""Writing one row of a filter's result, and meanwhile fetching what later rows will need."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.filtering.problem import Problem
from pooldnn.kernel.plan import KernelBuilder


@dataclass(frozen=True)
class Row:
    b: KernelBuilder
    problem: Problem
    address: Value
    count: Int  # of elements
    ahead: Value  # the row of src to fetch
    is_far: Value  # dst will not stay in the caches, so whole lines go past them unread
    watch: Var | None  # turns NaN at the first result that is not finite

    def store_strip(self, at: Int, strip: Strip, x: Value) -> None:
        self._fetch(at, strip.shape.lanes, self._next)
        strip.store(self._at(at), self.problem.finish(self.b, x))

    @contextmanager
    def blocks(self, starts: range) -> Iterator[tuple[Int, list[Value]]]:
        """Loop over blocks of vectors, which the body adds to the list. The outer ones overlap."""
        b, size, block = self.b, self.problem.views[1].dtype.size, starts.stop
        streams = block * size % CACHE_LINE == 0 and starts.step * size >= 16
        skew: Int = 0
        fetched, last = self._next, self.count - block
        if streams:
            past_line = b.pure(I64, f"ptrtoint {self.address} to i64") % CACHE_LINE
            skew = b.select(self.is_far, past_line // size, 0)
            fetched = b.select(self.is_far, b.scratch, fetched)
        with b.loop(0 - skew, self.count, block, never_empty=True) as own:
            at, results = b.max(b.min(own, last), 0) if streams else b.min(own, last), list[Value]()
            self._fetch(at, block, fetched)
            yield at, results
            if self.watch:
                total = sum(results[1:], results[0])
                self.watch.value = b.fma(total, b.constant(total.type, 0), self.watch.value)
            finished = [self.problem.finish(b, x) for x in results]
            stores = list(zip((self._at(at, start) for start in starts), finished, strict=True))
            passes = self.is_far & b.compare("eq", at, own)
            if streams:
                with b.when(passes):
                    for address, y in stores:
                        b.store_past_caches(address, y)
            with b.when(not streams or ~passes):
                for address, y in stores:
                    b.store(address, y)

    @property
    def _next(self) -> Value:
        return self._at(self.problem.views[1].strides[0])

    def _at(self, at: Int, offset: int = 0) -> Value:
        element = self.problem.views[1].element
        return self.address.at(at, element).at(offset, element)

    def _fetch(self, at: Int, elements: int, later: Value) -> None:
        for view, row in zip(self.problem.views, (self.ahead, later), strict=False):
            for offset in range(0, elements * view.dtype.size, CACHE_LINE):
                self.b.prefetch(row.at(at, view.element).at(offset), level=2)
