"""Resampling with the lanes along the channels, for channels-last and blocked layouts."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.codegen.strips import least_lanes, shape_for, strips
from pooldnn.codegen.values import Type
from pooldnn.core.window import ceil_div
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.real import RealTensors
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Place
from pooldnn.resampling.problem import CHANNELS, Problem
from pooldnn.resampling.taps import TABLES_BYTES, CrossedTap, crossed, tables_for, weighted_sum

_TAP_CYCLES = 2  # of finding one tap of a pixel


@dataclass(frozen=True)
class AlongChannels(Plan):
    """An item is a part of one row, for one block of channels or for all."""

    name = "along_channels"

    problem: Problem
    shape: Type
    channels: Split

    @classmethod
    def of(cls, problem: Problem) -> AlongChannels:
        channels = Split(problem.channels, problem.block or problem.channels)
        run = min(channels.size, channels.total)
        return cls(problem, shape_for(problem.isa, problem.element.size, run), channels)

    def emit(self, b: KernelBuilder) -> None:
        problem, channels = self.problem, self.channels
        deep, down, right = tables_for(b, problem.axes, problem.real)
        with self.work_items(b) as item:
            tensors, (part, block, d, h) = RealTensors(b, problem, item, CHANNELS), item.coordinates
            first, stop = problem.columns.bounds(b, part)
            right.cover(first)
            row_taps = deep.taps(d), down.taps(h)
            for length, _ in channels.lengths:
                with b.when(b.compare("eq", channels.length(b, block), length)):
                    with b.loop(first, stop) as w:
                        taps = crossed(*row_taps, right.taps(w, w - first))
                        self._pixel(tensors, taps, (block, d, h, w), length)

    def _pixel(
        self, tensors: RealTensors, taps: list[CrossedTap], place: Place, channels: int
    ) -> None:
        b, problem, (block, *pixel) = tensors.b, self.problem, place
        inputs = [(tensors.src.shifted(block, 0, *at), weight) for at, weight in taps]
        for c, strip in strips(b, self.shape, 0, channels):
            terms = [(problem.read(tensors, strip, x.at(0, c, 0, 0, 0)), w) for x, w in inputs]
            problem.write(tensors, strip, (block, c, *pixel), weighted_sum(b, terms))
        if channels < problem.block:
            tensors.zero_padding((block, 0, *pixel))

    @property
    def grid(self) -> tuple[int, ...]:
        deep, down, _ = self.problem.axes
        return self.problem.columns.count, self.channels.count, deep.out, down.out

    @property
    def scratch_bytes(self) -> int:
        return TABLES_BYTES

    @property
    def cycles(self) -> float:
        problem, taps = self.problem, math.prod(axis.taps for axis in self.problem.axes)
        lanes = min(least_lanes(problem.isa, self.shape), problem.channels)
        each = problem.access_cycles(CHANNELS, lanes, reads=taps)
        return problem.pixels * (taps * _TAP_CYCLES + ceil_div(problem.channels, lanes) * each)
