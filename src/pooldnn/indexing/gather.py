"""The kernel that gathers: each index is checked, and its run of elements is copied."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import overlapping_strips, shape_for
from pooldnn.codegen.values import I64, U64, Value
from pooldnn.core.checks import LIMIT
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.symbols import greatest, same
from pooldnn.indexing.desc import GatherDesc
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime, fixed_up_to
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Dim, Tensor, View, moving_strides, nested

_TABLE, _DST, _INDICES = range(3)
_ITEM_ELEMENTS, _LONGEST_FIXED_RUN = 8192, 64
INDEX_CYCLES = 3  # to load and check one
_BYTES_A_CYCLE = 8


@dataclass(frozen=True)
class GatherProblem:
    """A plane is `count` runs of `length` elements, each run under one index."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # the table, dst, the indices and the fault
    count: int
    length: int
    entries: int
    entry_stride: int

    @classmethod
    def of(cls, desc: GatherDesc, isa: Isa) -> GatherProblem:
        tensors = tensors_of(desc)
        strides = [moving_strides(md) for md in (desc.src, desc.dst_desc, desc.indices)]
        entry_stride, strides[_TABLE][desc.axis] = strides[_TABLE][desc.axis], 0
        dims = nested(map(Dim, desc.dst_desc.dims, zip(*strides, strict=True)), _DST, 2)
        has_runs = same(dims[-1].strides[_INDICES], 0)
        *planes, each, run = dims if has_runs else [*dims, Dim(1, (0, 0, 0))]
        views = [
            View(
                name,
                tensors[name].dtype,
                tuple(fixed_up_to(1, dim.strides[i]) for dim in (each, run)),
                tuple(RunTime(dim.strides[i]) for dim in planes),
            )
            for i, name in enumerate(("src", "dst", "indices"))
        ]
        return cls(
            isa=isa,
            planes=tuple(RunTime(dim.extent) for dim in planes),
            views=(*views, *[View("fault", desc.indices.dtype)] * bool(desc.fault)),
            count=RunTime(each.extent),
            length=fixed_up_to(_LONGEST_FIXED_RUN, run.extent),
            entries=RunTime(desc.src.dims[desc.axis]),
            entry_stride=fixed_up_to(1, entry_stride),
        )

    @property
    def label(self) -> str:
        return f"gather_{self.views[_TABLE].dtype}"


@dataclass(frozen=True)
class Runs(Plan):
    """An item is some runs of one plane."""

    name = "runs"

    problem: GatherProblem
    runs: Split

    @classmethod
    def of(cls, problem: GatherProblem) -> Runs:
        each = RunTime(greatest(_ITEM_ELEMENTS // problem.length, 1))
        return cls(problem, Split(problem.count, each))

    def emit(self, b: KernelBuilder) -> None:
        problem, length = self.problem, self.problem.length
        size = problem.views[_TABLE].dtype.size
        shape = shape_for(b.isa, size, length if isinstance(length, int) else LIMIT)
        with self.work_items(b) as item:
            table, dst, indices, *fault = item.tensors
            with b.loop(*self.runs.bounds(b, *item.coordinates), never_empty=True) as run:
                index = b.load(indices.at(run, 0), indices.view.element)
                entry = checked_entry(b, index, problem.entries, fault)
                start = table.address.at(entry * problem.entry_stride, table.view.element)
                source, step = Tensor(table.view, start), dst.view.strides[1]
                with b.when(problem.entries > 0):
                    for at, strip in overlapping_strips(b, shape, 0, length):
                        strip.store(dst.at(run, at), source.load(strip, (run, at), 1), step)

    @property
    def grid(self) -> tuple[int]:
        return (self.runs.count,)

    @property
    def cycles(self) -> float:
        problem = self.problem
        run_bytes = problem.length * problem.views[_TABLE].dtype.size
        return problem.count * (INDEX_CYCLES + run_bytes / _BYTES_A_CYCLE)


def checked_entry(b: KernelBuilder, stored: Value, entries: int, faults: list[Tensor]) -> Value:
    """The entry that an index names. One out of range is reported, and names the first."""
    entry = index = stored.to(I64)
    if stored.type.kind == "s":
        entry = b.select(index < 0, index + entries, index)
    is_outside = entry.view(U64) >= entries
    for fault in faults:
        with b.when(is_outside, rarely=True):
            b.store(fault.address.at(1, I64), index)
            b.store(fault.address, b.constant(I64, 1))
    return b.select(is_outside, 0, entry)
