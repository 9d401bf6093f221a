"""What pooling's strategies have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import covering
from pooldnn.codegen.values import I64, Int
from pooldnn.core.lazy import cached_property
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.view import CHANNELS
from pooldnn.pooling.packing import LanePacking
from pooldnn.pooling.problem import Plane, Problem


@dataclass(frozen=True)
class PoolingPlan(Plan):
    is_backward: ClassVar[bool] = False

    problem: Problem

    @classmethod
    def of(cls, problem: object) -> Self | Refusal:
        if not isinstance(problem, Problem):
            return "It takes padding that holds values only as a step of bordered."
        if problem.backward != cls.is_backward:
            return f"It runs {'backward' if cls.is_backward else 'forward'} only."
        if problem.isa.scalable and issubclass(cls, PackedPlan):
            return "Its shuffles need vectors of a known length."
        return cls.fitted(problem)

    @classmethod
    @abstractmethod
    def fitted(cls, problem: Problem) -> Self | Refusal:
        """The plan for a problem of the strategy's direction, on an ISA that it runs on."""

    @property
    @abstractmethod
    def busy_cycles(self) -> float:
        """The time of one plane if memory kept up. `tools.bench choices` checks the constants."""

    @cached_property
    def cycles(self) -> float:
        """Waiting for memory hides most of the arithmetic, or the other way round."""
        return math.hypot(self.problem.memory_cycles, self.busy_cycles)

    @property
    def _is_depth_innermost(self) -> bool:
        """Whether items go down the depth first, to find the slabs that they share cached."""
        depth = self.problem.axes[0]
        return depth.adaptive or depth.extent > depth.stride

    def with_depth(self, depth: int, in_slab: list[int]) -> list[int]:
        """A grid, whose coordinates `depth_first` puts in order."""
        return [*in_slab, depth] if self._is_depth_innermost else [depth, *in_slab]

    def depth_first(self, coordinates: list[Int]) -> list[Int]:
        return [coordinates[-1], *coordinates[:-1]] if self._is_depth_innermost else coordinates

    @contextmanager
    def planes(self, b: KernelBuilder) -> Iterator[tuple[Plane, list[Int]]]:
        """Loop over this call's work items: the plane, and the coordinates in the grid."""
        with self.work_items(b) as item:
            yield Plane.of(b, self.problem, item), item.coordinates


@dataclass(frozen=True)
class PackedPlan(PoolingPlan):
    """Each lane stands for a known pixel and channel, so that shuffles are constants."""

    packing: LanePacking

    @contextmanager
    def streamed_planes(self, b: KernelBuilder) -> Iterator[tuple[Plane, list[Int]]]:
        """`planes`, for a strategy that writes each pixel's channels in order.

        A store that goes past the caches need not read its line from memory first.
        """
        problem, streams = self.problem, None
        if self._can_stream:
            address = b.tensors[problem.views.index(problem.written)]
            is_aligned = (b.pure(I64, f"ptrtoint {address} to i64") & (CACHE_LINE - 1)).eq(0)
            streams = is_aligned & b.compare("ne", problem.streams, 0)
        with self.planes(b) as (plane, coordinates):
            yield replace(plane, streams=streams), coordinates
        if streams is not None:
            with b.when(streams):
                b.statement("fence seq_cst")  # nothing else orders such stores

    @property
    def _can_stream(self) -> bool:
        """Half a line at a time is slow. So is a branch at each store, where pixels are small."""
        problem, lanes, written = self.problem, self.packing.lanes, self.problem.written
        if problem.isa.vector_bytes != CACHE_LINE or written.strides[CHANNELS] != 1:
            return False
        if problem.has_workspace and not problem.backward:  # the branches would make it spill
            return False
        is_whole = self.channel_groups > 1 and problem.channels % lanes == 0
        return is_whole and lanes * written.dtype.size == CACHE_LINE

    @property
    def channel_groups(self) -> int:
        return math.ceil(self.problem.channels / self.packing.group)

    def each_channel_group(self, b: KernelBuilder) -> AbstractContextManager[Int]:
        channels = self.problem.channels
        return covering(b, 0, channels, self.packing.group, channels)
