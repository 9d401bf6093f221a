"""The ranking of recurrent implementations, and their packed weights."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from pooldnn.codegen.isa import EXTENSIONS, Isa
from pooldnn.core.descriptor import is_fast, tensors_of
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.view import why_not_plain
from pooldnn.recurrent.cells import CELLS
from pooldnn.recurrent.desc import RnnDesc, backward_sides, size_of
from pooldnn.recurrent.reference import compute
from pooldnn.recurrent.steps import IntegerSteps, Problem, Steps
from pooldnn.recurrent.weights import RecurrentPacking, plain_weights
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Reference,
    arguments_for,
    define,
)
from pooldnn.runtime.tuned import Family, Tuned, ranked
from pooldnn.runtime.weights import PackedWeights, WeightsArgument, packed


def _declines(desc: RnnDesc, isa: Isa) -> str | None:
    if isa.is_extension and not is_fast(desc):
        return "Its added instructions multiply integers."
    return why_not_plain(tensors_of(desc).values())


def _dims(desc: RnnDesc) -> tuple[int, ...]:
    return len(backward_sides(desc)), CELLS[desc.cell].gates * size_of(desc), size_of(desc)


def _key(desc: RnnDesc, impl: Any) -> Hashable:
    plan: Any = impl.plan(desc) if isinstance(impl, Tuned) else None
    return impl.name, desc.peepholes, plan.layout if plan else _dims(desc)


def _arguments(desc: RnnDesc, impl: Implementation) -> dict[str, Argument]:
    weights = WeightsArgument(MemoryDesc(_dims(desc), desc.src.dtype, "any"), key=_key(desc, impl))
    return arguments_for(tensors_of(desc)) | {"weights": weights}


def _packing(desc: RnnDesc, impl: Any, weights: object, bias: object) -> RecurrentPacking:
    return RecurrentPacking(impl.plan(desc).layout, plain_weights(desc, weights, bias))


def _pack(desc: RnnDesc, impl: Implementation, weights: object, bias: object) -> PackedWeights:
    form = _packing(desc, impl, weights, bias) if isinstance(impl, Tuned) else None
    label = f"{_dims(desc)} for {impl.name}"
    return packed(form or plain_weights(desc, weights, bias), _key(desc, impl), label)


_ranking = ranked(
    [Family("jit_rnn", _declines, Problem.of, (Steps, IntegerSteps), extensions=EXTENSIONS)],
    Reference(unshared(compute)),
)
define(RnnDesc, Definition(_ranking, _arguments, pack_weights=_pack, packing=_packing))
