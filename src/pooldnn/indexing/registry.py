"""The ranking of gathering implementations, and the reference."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.core.memory import assign, logical
from pooldnn.indexing.desc import GatherDesc, out_of_range
from pooldnn.indexing.gather import Problem, Runs
from pooldnn.kernel.view import why_not_plain
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.tuned import Family, define_plain


@dataclass(frozen=True)
class ReferenceKernel:
    desc: GatherDesc

    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        """The first share does all the work. It raises where a kernel would report a fault."""
        desc, entries = self.desc, self.desc.src.dims[self.desc.axis]
        if thread_id or 0 in desc.dst_desc.dims:
            return
        table, indices = (
            logical(tensors["src"], desc.src),
            logical(tensors["indices"], desc.indices),
        )
        if (outside := indices[(indices < -entries) | (indices >= entries)]).size:
            raise out_of_range(int(outside[0]), entries)
        assign(tensors["dst"], desc.dst_desc, np.take_along_axis(table, indices, desc.axis))


def _declines(desc: GatherDesc, isa: Isa) -> str | None:
    return why_not_plain([desc.src, desc.dst_desc, desc.indices])


define_plain(GatherDesc, Family("jit_gather", _declines, Problem.of, (Runs,)), ReferenceKernel)
