"""Noticing every write to the weights that networks copy, and judging when a new copy will pay.

PyTorch counts no write through `.data` or NumPy, and none in inference tensors. So each call reads
the weights whole.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import call
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, UntypedStorage
from torch.fx.experimental.symbolic_shapes import free_symbols

from pooldnn.codegen.isa import Isa
from pooldnn.runtime.digest import Digester

CALLS_THAT_REPAY_A_PLAN = 16
_LONGEST_WAIT = 64
_NEW_MODELS_IN_A_ROW = 4  # more than these may be parameters that are made anew for each call


@dataclass(eq=False)
class Edition:
    """What a weight holds from one write to the next. It dies then, or with the weight's memory."""

    contents: Hashable
    wait: int  # for this many calls it is an input, and then a constant
    calls: int = 0


class Watcher:
    """Follows the weights of one graph, which PyTorch shares between all models of a class.

    Each plan that a weight outdates before it is repaid doubles that weight's wait. State that
    changes on every call therefore soon stays an input. `frozen` weights are not read.
    """

    def __init__(self, examples: Sequence[Tensor], isa: Isa, *, frozen: bool) -> None:
        self._isa, self._frozen = isa, frozen
        # PyTorch's guards have fixed the shapes and strides of the others.
        self._resizable = [i for i, each in enumerate(examples) if free_symbols(each)]
        self._reader: _Reader | None = None
        # Not by tensor: `swap_tensors` refuses one that has a weak reference.
        self._editions = [WeakKeyDictionary[UntypedStorage, Edition]() for _ in examples]
        self._unpaid_plans = [0] * len(examples)
        self._new_models_in_a_row = 0
        # The last call's reading and editions, once their plans are repaid and need no counting.
        self._settled: tuple[object, list[ref[Edition]]] = None, []

    def steady(self, weights: Sequence[Tensor], threads: int) -> Sequence[Edition | None]:
        """Count a call. Give the edition of each weight that is to be a constant in it."""
        forms = {i: (weights[i].shape, weights[i].stride()) for i in self._resizable}
        contents = self._contents(weights, forms, threads)
        reading, settled = self._settled
        if reading == (forms, contents) and all(alive := list(map(call, settled))):
            return alive
        editions = self._counted(weights, [(forms.get(i), each) for i, each in enumerate(contents)])
        if all(each.calls >= each.wait + CALLS_THAT_REPAY_A_PLAN for each in editions):
            self._settled = (forms, contents), list(map(ref, editions))
        return [each if each.calls > each.wait else None for each in editions]

    def _contents(
        self, weights: Sequence[Tensor], forms: object, threads: int
    ) -> Sequence[Hashable]:
        if self._frozen or not weights:
            return list(map(Tensor.data_ptr, weights))
        reader = self._reader
        if reader is None or reader.forms != forms:
            reader = self._reader = _Reader(weights, forms, self._isa)
        return reader.digests(weights, threads)

    def _counted(self, weights: Sequence[Tensor], contents: Sequence[Hashable]) -> list[Edition]:
        storages = list(map(Tensor.untyped_storage, weights))
        known = list(map(WeakKeyDictionary.get, self._editions, storages))
        is_new_model = None in known and any(
            edition is None and isinstance(weight, torch.nn.Parameter)
            for weight, edition in zip(weights, known, strict=True)
        )
        self._new_models_in_a_row = self._new_models_in_a_row + 1 if is_new_model else 0
        editions = []
        for index, found in enumerate(known):
            edition = found
            if edition is None or edition.contents != contents[index]:
                edition = Edition(contents[index], self._wait(index, is_new_model))
                self._editions[index][storages[index]] = edition
            edition.calls += 1
            if edition.calls == edition.wait + 1:
                self._unpaid_plans[index] += 1
            elif edition.calls == edition.wait + CALLS_THAT_REPAY_A_PLAN:
                self._unpaid_plans[index] = 0
            editions.append(edition)
        return editions

    def _wait(self, index: int, is_new_model: bool) -> int:
        if is_new_model:
            self._unpaid_plans[index] = 0
            return int(self._new_models_in_a_row > _NEW_MODELS_IN_A_ROW)
        return min((1 << self._unpaid_plans[index]) // 4, _LONGEST_WAIT)


class _Reader:
    """Makes the digests of weights of these shapes and strides."""

    def __init__(self, weights: Sequence[Tensor], forms: object, isa: Isa) -> None:
        self.forms = forms
        self._with_gaps = [i for i, each in enumerate(weights) if _span(each) > each.numel()]
        lengths = [min(_span(each), each.numel()) * each.element_size() for each in weights]
        self._digester = Digester(lengths, isa)

    def digests(self, weights: Sequence[Tensor], threads: int) -> list[bytes]:
        dense = list(weights)
        for index in self._with_gaps:  # which may be long, or be another tensor's
            dense[index] = dense[index].detach().contiguous()
        return self._digester(list(map(Tensor.data_ptr, dense)), threads)


def _span(x: Tensor) -> int:
    """How many elements' memory lies from its first to its last."""
    return x.numel() and 1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
