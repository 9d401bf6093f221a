"""Attention as the strategies see it: planes, each of some queries and the keys that they share."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import Type
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.formula import Formula
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.symbols import greatest, least, same
from pooldnn.dot_attention.desc import (
    HEADS,
    AttentionDesc,
    Zeroed,
    group_of,
    scale_of,
    score_formula,
    zeroed_of,
)
from pooldnn.kernel.sizes import RunTime, fixed_up_to
from pooldnn.kernel.view import Dim, View, moving_strides, nested

KEY, VALUE = -2, -1  # among the tensors


@dataclass(frozen=True)
class Problem:
    """Planes of matrices. With one query a head, the heads that share keys are the queries."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # src, dst, the operands, the score formula's inputs, key, value
    operand_count: int
    queries: int
    keys: int
    features: int  # of a query and a key
    outputs: int  # of a value
    past: int | None  # query i sees the keys up to `past + i`
    scale: float
    score: Formula
    zeroed: Zeroed
    stage: OutputStage

    @classmethod
    def of(cls, desc: AttentionDesc, isa: Isa) -> Problem:
        tensors, keys = tensors_of(desc), desc.key.dims[-2]
        group = max(group_of(desc, desc.key), group_of(desc, desc.value))
        *batch, count, outputs = desc.dst_desc.dims
        batch[-1:] = [batch[-1] // group, group] if batch else []
        strides = (_by_group(desc, md, group) for md in tensors.values())
        *outer, down, across = zip(*strides, strict=True)
        planes = nested(map(Dim, batch, outer), 1, 0)
        queries, past = Dim(count, down), RunTime(desc.past) if desc.causal else None
        if same(count, 1):
            if desc.causal:
                keys, past = least(keys, greatest(desc.past + 1, 0)), None
            sharing = [dim for dim in planes if all(same(n, 0) for n in dim.strides[KEY:])]
            if sharing:
                planes = [dim for dim in planes if dim is not sharing[-1]]
                queries = Dim(sharing[-1].extent, sharing[-1].strides[:KEY] + down[KEY:])
        views = (
            View(
                name,
                md.dtype,
                (fixed_up_to(1, queries.strides[i]), fixed_up_to(1, across[i])),
                tuple(RunTime(dim.strides[i]) for dim in planes),
            )
            for i, (name, md) in enumerate(tensors.items())
        )
        return cls(
            isa=isa,
            planes=tuple(RunTime(dim.extent) for dim in planes),
            views=tuple(views),
            operand_count=len(operand_descs(desc.attr)),
            queries=RunTime(queries.extent),
            keys=RunTime(keys),
            features=int(desc.src.dims[-1]),
            outputs=int(outputs),
            past=past,
            scale=scale_of(desc),
            score=score_formula(desc),
            zeroed=zeroed_of(desc),
            stage=stage_of(desc),
        )

    @property
    def label(self) -> str:
        return f"attention_{self.views[0].dtype}"

    @property
    def real(self) -> Type:
        return storage(self.stage.real)

    @property
    def score_inputs(self) -> slice:
        """Where the score formula's inputs are among the tensors."""
        return slice(2 + self.operand_count, KEY)

    @property
    def seen_share(self) -> float:
        """Roughly the share of all scores that a causal mask leaves."""
        if self.past is None:
            return 1
        return min(1, (max(self.past, 0) + self.queries / 2 + 1) / self.keys)


def _by_group(desc: AttentionDesc, md: MemoryDesc, group: int) -> list[int]:
    """A tensor's strides, with the heads as two axes: the groups, and the heads of one."""
    strides = moving_strides(md)
    if len(strides) == 2:
        return strides
    is_shared = (md is desc.key or md is desc.value) and group_of(desc, md) > 1
    heads = [strides[HEADS], 0] if is_shared else [strides[HEADS] * group, strides[HEADS]]
    return [*strides[:HEADS], *heads, *strides[-2:]]
