"""Run a model as several networks, with errands and ONNX's evaluator between them.

A stage runs every node that must stay out of a network and is ready. Then it puts all that can
follow into one network, and leaves the rest to the next stage. So a size that depends on data ends
a stage, and is an open size of the next:

    stage 1                      stage 2                             stage 3
    network: durations  ──▶  errand: NonZero ──▶ network: total ──▶  network: Range(total), ...
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from textwrap import indent
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pooldnn.core.errors import InvalidArguments
from pooldnn.core.stored import Stored
from pooldnn.graph.network import BySizes, Network, StepTiming, network_of
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.runners import Runner, Values
from pooldnn.integrations.onnx.signatures import BySignature, arrays_with, key_of

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.model import Node
    from pooldnn.integrations.onnx.work import Work

_CONTENTS_KEPT = 4  # of the inputs that a stage takes as constants
Timings = list[StepTiming] | None  # to add to


@dataclass(frozen=True)
class Part(Stored, without="taken waiting"):
    """The nodes of a stage that went into a network, and what is left after them."""

    template: Template | None
    taken: Sequence[Node]
    following: Stage | None
    constants: Mapping[str, Any]  # those among the model's outputs
    needed: frozenset[str]  # by later stages, or as outputs
    waiting: Mapping[Node, str]  # why nodes wait for the next stage, other than for their inputs

    def network_at(self, sizes: Sequence[int]) -> Network | None:
        return network_of(self.template.at(sizes)) if self.template else None

    def run(self, network: Network | None, values: dict[str, Any], timings: Timings) -> None:
        """Leave in `values` what the next stage needs."""
        if network and self.template:
            arrays = [_native(values[name]) for name in self.template.input_names]
            if timings is not None:
                timings += network.profile(*arrays)
            results = network(*arrays)
            outputs = results if len(self.template.output_names) > 1 else [results]
            values.update(zip(self.template.output_names, outputs, strict=True))
        for name in values.keys() - self.needed:  # so that the next stage reuses their memory
            del values[name]
        for name, constant in self.constants.items():
            is_array = type(constant) is np.ndarray
            values[name] = np.array(constant) if is_array else deepcopy(constant)

    def catch_up(self, stored: Part) -> None:
        """Plan all that a stored one of the same model can run."""
        if self.template and stored.template:
            self.template.catch_up(stored.template)
        if self.following and stored.following:
            self.following.catch_up(stored.following)

    def explain(self, network: Network | None) -> Iterator[str]:
        if network:
            yield f"network of {len(self.taken)} nodes:\n{indent(network.explain(), '  ')}"
        if self.following:
            yield from self.following.explain()


class Apart(NamedTuple):
    """A node that runs outside the networks."""

    name: str
    note: str  # its line of `explain()`
    reads: Sequence[str]  # other than constants
    constants: Values
    run: Runner


class _Sized(NamedTuple):
    key: tuple[Any, ...]
    part: Part
    network: Network | None


class Stage(Stored, without="_rest"):
    """Some nodes on their own, and then a network of the `rest`, or of its first part.

    The stages `within` are those of its errands.
    """

    def __init__(
        self,
        first: Sequence[Apart],
        within: Sequence[Stage],
        rest: Work,
        inputs: Sequence[Input],
        parts: BySignature[Part],
    ) -> None:
        self._first, self._within, self._rest = first, within, rest
        self._inputs, self._outputs, self._parts = inputs, rest.outputs, parts
        has_constants = any(each.is_constant for each in inputs)
        self._sized: BySizes[_Sized] = BySizes(_CONTENTS_KEPT) if has_constants else BySizes()
        self._latest: _Sized | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_latest": None}

    def finish_from(self, names: Sequence[str], values: Values) -> dict[str, Any]:
        """`finish`, on those of the values that have these names."""
        return self.finish({name: values[name] for name in names})

    def finish(self, values: dict[str, Any], timings: Timings = None) -> dict[str, Any]:
        """Run it and all that follow. `values` then holds the outputs."""
        stage: Stage | None = self
        while stage:
            stage = stage._run(values, timings)  # noqa: SLF001
        return values

    def catch_up(self, stored: Stage) -> None:
        """Plan all that a stored one of the same model can run, and take its latest sizes."""
        for own, its in zip(self._within, stored._within, strict=True):
            own.catch_up(its)
        self._parts.catch_up(stored._parts)
        if latest := stored._latest:
            self._latest = self._for(arrays_with(latest.key))

    def check(self) -> None:
        """Import it and all that follow at typical sizes, so that a refusal shows now."""
        for stage in self._within:
            stage.check()
        with suppress(InvalidArguments):  # the sizes are guesses
            if (part := self._parts.try_typical()) and part.following:
                part.following.check()

    @property
    def memory_bytes(self) -> int:
        """The most bytes that it or a later stage took, for the latest shapes."""
        _, part, network = self._latest or (None, None, None)
        others = [*self._within, network, part and part.following]
        return max((each.memory_bytes for each in others if each), default=0)

    def explain(self) -> Iterator[str]:
        """Its lines of `explain()`, for the latest shapes, or else for the declared ones."""
        yield from (each.note for each in self._first)
        are_fixed = all(x.form and not (x.elements or x.is_constant) for x in self._inputs)
        if not (self._latest or are_fixed):
            for node in self._rest.nodes:
                reason = self._rest.reasons.get(node)
                yield f"planned when first run: {node}" + (f": {reason}" if reason else "")
            return
        _, part, network = self._latest or self._for([each.hollow for each in self._inputs])
        yield from part.explain(network)

    def _run(self, values: dict[str, Any], timings: Timings) -> Stage | None:
        outputs = self._outputs
        for name, _, reads, constants, run in self._first:
            started = time.perf_counter()
            results = run({**constants, **{each: values[each] for each in reads}})
            # A result may be a view of a constant or of an input, and callers write to theirs.
            values |= {n: deepcopy(y) if n in outputs else y for n, y in results.items()}
            if timings is not None:
                timings.append(StepTiming(name, time.perf_counter() - started))
        self._latest = _, part, network = self._for([values[each.name] for each in self._inputs])
        part.run(network, values, timings)
        return part.following

    def _for(self, arrays: Sequence[Any]) -> _Sized:
        if found := self._sized.get(key := key_of(self._inputs, arrays)):
            return found
        part, sizes = self._parts.at(arrays)
        network = part.network_at(sizes)
        return self._sized.keep(key, _Sized(key, part, network), *filter(None, [network]))


def _native(x: Any) -> Any:
    return np.asarray(x, None if x.dtype.isnative else x.dtype.newbyteorder("="))
