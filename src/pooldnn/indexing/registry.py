"""The rankings of gathering, scattering, ranking and suppressing implementations."""

from __future__ import annotations

from functools import partial

from pooldnn.codegen.isa import Isa
from pooldnn.core.descriptor import tensors_of
from pooldnn.indexing import gather, reference
from pooldnn.indexing.desc import GatherDesc, IndexingDesc, RankDesc, ScatterDesc, SuppressionDesc
from pooldnn.indexing.ranking import Best, RankProblem
from pooldnn.indexing.scatter import InOrder, ScatterProblem
from pooldnn.indexing.suppression import Greedy, SuppressionProblem
from pooldnn.kernel.view import why_not_plain
from pooldnn.runtime.tuned import Family, define_plain


def _declines(desc: IndexingDesc, isa: Isa) -> str | None:
    return why_not_plain(list(tensors_of(desc).values()))


for _kind, _name, _problem, _strategy, _compute in (
    (GatherDesc, "jit_gather", gather.Problem.of, gather.Runs, reference.gather),
    (ScatterDesc, "jit_scatter", ScatterProblem.of, InOrder, reference.scatter),
    (RankDesc, "jit_rank", RankProblem.of, Best, reference.rank),
    (SuppressionDesc, "jit_suppression", SuppressionProblem.of, Greedy, reference.suppress),
):
    _family = Family(_name, _declines, _problem, (_strategy,))
    define_plain(_kind, _family, partial(reference.kernel_of, _compute))
