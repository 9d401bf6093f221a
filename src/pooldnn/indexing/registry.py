"""The rankings of these kernels' implementations."""

from __future__ import annotations

from functools import partial

from pooldnn.codegen.isa import Isa
from pooldnn.core.descriptor import tensors_of
from pooldnn.indexing import reference
from pooldnn.indexing.blend import Blend, BlendProblem
from pooldnn.indexing.desc import (
    BlendDesc,
    GatherDesc,
    IndexingDesc,
    RankDesc,
    ScatterDesc,
    SuppressionDesc,
)
from pooldnn.indexing.gather import GatherProblem, Runs
from pooldnn.indexing.ranking import Best, RankProblem
from pooldnn.indexing.scatter import InOrder, ScatterProblem
from pooldnn.indexing.suppression import Greedy, SuppressionProblem
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.view import moving_strides, why_not_plain
from pooldnn.runtime.tuned import Family, define_plain


def _declines(desc: IndexingDesc, isa: Isa) -> str | None:
    pictures = (desc.src, desc.dst_desc) if isinstance(desc, BlendDesc) else ()
    if any(abs(moving_strides(md)[1]) > 1 for md in pictures):
        return "It takes channels that lie side by side."
    tensors = tensors_of(desc)
    if isinstance(desc, GatherDesc) and desc.entries == 0:  # as in a loop that takes no turn
        del tensors["src"]
    return why_not_plain(tensors.values())


for _kind, _name, _problem, _strategy, _compute in (
    (GatherDesc, "jit_gather", GatherProblem.of, Runs, reference.gather),
    (ScatterDesc, "jit_scatter", ScatterProblem.of, InOrder, reference.scatter),
    (BlendDesc, "jit_blend", BlendProblem.of, Blend, reference.blend),
    (RankDesc, "jit_rank", RankProblem.of, Best, reference.rank),
    (SuppressionDesc, "jit_suppression", SuppressionProblem.of, Greedy, reference.suppress),
):
    _family = Family(_name, _declines, _problem, (_strategy,))
    define_plain(_kind, _family, unshared(partial(reference.assign_result, _compute)))
