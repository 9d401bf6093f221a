"""The attention problem."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Annotated, Any

from pydantic import SkipValidation

from pooldnn.core import checks
from pooldnn.core.attributes import prologue_of
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Argument, Constant, Formula, select
from pooldnn.core.lazy import cached_property
from pooldnn.core.matrices import MatricesDesc, batch_of, float_matrices, matrices
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.symbols import same

HEADS = -3


class Zeroed(StrEnum):
    """Which queries, of those whose softmax is NaN, get weights of zero."""

    masked = "masked"  # those whose scores are all -inf
    none = "none"
    all = "all"


class AttentionDesc(MatricesDesc):
    """`softmax(src @ key.T * scale + mask) @ value`, of dims (*batch, heads, length, features).

    key and value may have fewer heads, each of which serves a run of src's. A bool mask is true
    where a key counts. With `causal`, query i sees the keys up to `past + i`.
    """

    _positional = "src", "key", "value", "mask"

    key: MemoryDesc
    value: MemoryDesc
    mask: MemoryDesc | None = None
    causal: bool = False
    past: Annotated[int, SkipValidation] = 0
    scale: float | None = None

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        src = given["src"] = float_matrices("src", given["src"])
        key, value = (float_matrices(name, given[name], src) for name in ("key", "value"))
        if src.dims[-1] != key.dims[-1]:
            raise invalid("key", key, f"must have src's {src.dims[-1]} features")
        if key.dims[-2] != value.dims[-2]:
            raise invalid("value", value, f"must have one row for each of the {key.dims[-2]} keys")
        if given.get("mask") is not None:
            mask = given["mask"] = matrices("mask", given["mask"], src)
            if not (mask.dtype.is_float or mask.dtype == DType.boolean):
                raise invalid("mask", mask, "must hold booleans or floats")
        given["causal"] = checks.flag("causal", given.get("causal", False))
        past = given["past"] = checks.integer("past", given.get("past", 0), -checks.LIMIT)
        if not (given["causal"] or same(past, 0)):
            raise invalid("past", past, "goes with causal=True")
        if (scale := given.get("scale")) is not None:
            given["scale"] = checks.real("scale", scale)
            if not math.isfinite(given["scale"]):
                raise invalid("scale", scale, "must be finite")
        return given | {"key": key, "value": value}

    @cached_property
    def _dst_dims(self) -> tuple[int, ...]:
        batches = {"src": self.src.dims[:-2]}
        for name, md in ("key", self.key), ("value", self.value):
            shares = len(md.dims) > 2 and not same(md.dims[HEADS], 1) and group_of(self, md) != 1
            batches[name] = (*md.dims[:HEADS], 1) if shares else md.dims[:-2]
        if len({group_of(self, md) for md in (self.key, self.value)} - {1}) > 1:
            raise invalid("value", self.value, f"must have key's {self.key.dims[HEADS]} heads")
        scores = *batch_of(batches), self.src.dims[-2], self.key.dims[-2]
        pairs = zip(self.mask.dims, scores, strict=True) if self.mask else ()
        if any(n != 1 and n != m for n, m in pairs):
            raise invalid("mask", self.mask, f"does not broadcast to the scores' dims {scores}")
        return *scores[:-1], self.value.dims[-1]

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return ({"mask": self.mask} if self.mask else {}) | {"key": self.key, "value": self.value}

    @property
    def _factor_dtypes(self) -> tuple[DType, ...]:
        return self.src.dtype, self.key.dtype, self.value.dtype


class PatternDesc(AttentionDesc):
    """A network's attention, which gives what its nodes would. The prologue remakes each score."""

    _is_internal = True

    zeroed: Zeroed = Zeroed.masked


def group_of(desc: AttentionDesc, md: MemoryDesc) -> int:
    """How many of src's heads share one of this tensor's. It is 1 where they simply broadcast."""
    if len(md.dims) == 2 or any(same(x.dims[HEADS], 1) for x in (md, desc.src)):
        return 1
    ours, its = desc.src.dims[HEADS], md.dims[HEADS]
    if ours == its:
        return 1
    if not (ours and its) or ours % its:
        raise InvalidArguments(f"src's {ours} heads are no multiple of the {its} in {md.dims}")
    return int(ours // its)


def scale_of(desc: AttentionDesc) -> float:
    return 1 / math.sqrt(max(int(desc.src.dims[-1]), 1)) if desc.scale is None else desc.scale


def zeroed_of(desc: AttentionDesc) -> Zeroed:
    return desc.zeroed if isinstance(desc, PatternDesc) else Zeroed.masked


def score_formula(desc: AttentionDesc) -> Formula:
    """The formula of a score. It takes a scaled product, then the inputs before the key."""
    score = prologue_of(desc.attr) or Argument(0, stage_of(desc).real)
    return masked(score, Argument(1, desc.mask.dtype)) if desc.mask else score


def masked(score: Formula, mask: Formula) -> Formula:
    if mask.dtype == DType.boolean:
        return select(mask, score, Constant.of(-math.inf, score.dtype))
    return score + mask.cast(score.dtype)
