"""A network as two C functions: one for a share of a step, and one for everything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I32, I64, PTR, U8, Value
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented, blaming
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.pointers import address_of
from pooldnn.core.window import round_up
from pooldnn.exporting.header import harmless, header, pointer
from pooldnn.exporting.names import parameter_names
from pooldnn.exporting.object_file import ObjectFile, Share, argument_words
from pooldnn.exporting.primitive import generated
from pooldnn.graph.lowering.allocation import Allocation, Copy
from pooldnn.graph.lowering.timetable import ARENA, FIRST_PORT, SizedStep
from pooldnn.graph.network import Network, instance_of
from pooldnn.graph.ports import Port
from pooldnn.kernel.program import KernelProgram
from pooldnn.runtime.engine import isas_of
from pooldnn.runtime.native import scratch_stride

_OTHER_PARAMETERS = "step", "memory", "thread_id", "num_threads"
_OUT_OF_RANGE = (
    "An index that is out of range reads entry 0 of its table, and the run goes on. It also sets "
    "the first two int64_t of memory to 1 and the index. Clear the first before a run to see it."
)


class JoinedWeights:
    """All that steps read by its address: constants, and what is made from sizes."""

    def __init__(self, arrays: list[Array]) -> None:
        allocation = Allocation()
        self._starts: dict[int, int] = {address_of(x): allocation.append(Copy(x)) for x in arrays}
        self.joined = allocation.written()

    def offset(self, address: int) -> int:
        first = max(each for each in self._starts if each <= address)
        return self._starts[first] + address - first


class ExportedNetwork:
    """A network laid out for C. Its memory is the activations, and then each thread's scratch."""

    def __init__(self, network: Network, name: str) -> None:
        instance = instance_of(network)
        self.name, self.timetable = name, instance.timetable
        self.inputs, self.outputs = instance.inputs, instance.outputs
        self.weights = JoinedWeights(self.timetable.allocations)
        self._programs = list(map(_program, self.timetable.steps))
        self.isa = _least_isa(network, self._programs)
        self.shared_bytes = round_up(max(1, self.timetable.arena_bytes), ALIGNMENT)
        self.thread_bytes = max(map(scratch_stride, self._programs), default=0)

    def files(self) -> tuple[bytes, bytes]:
        """The object file and the header."""
        file = ObjectFile(self.isa, self.weights.joined)
        return file.compiled(self._step(file), self._whole()), self._header()

    @property
    def _pointers(self) -> int:
        return len(self.inputs) + len(self.outputs) + 1

    def _step(self, file: ObjectFile) -> Builder:
        b = Builder(f"{self.name}_step", [I32, *[PTR] * self._pointers, I32, I32])
        step, *ports, memory = b.parameters[:-2]
        buffers = {ARENA: memory, None: file.constants(b)} | dict(enumerate(ports, FIRST_PORT))
        share = Share(b, file, max(map(argument_words, self._programs), default=0))
        scratch = memory.at(share.thread * self.thread_bytes + self.shared_bytes)
        jumps, spans = self.timetable.lineup.jumps, _spans(self.timetable.lineup.jumps)

        def run(index: int, *, alone: bool = False) -> list[Value]:
            packed, _, _, offsets, _ = self.timetable.steps[index]
            places = zip(packed.buffers, (*offsets, *packed.weights), strict=True)
            addresses = [
                buffers[n].at(self.weights.offset(at) if n is None else at) for n, at in places
            ]
            tensors = dict(zip(self._programs[index].tensors, addresses, strict=True))
            share.run(self._programs[index], tensors, scratch, alone=alone)
            return addresses

        def run_span(span: range) -> None:
            following = b.var(span.start)
            with b.when(share.thread.eq(0)), b.repeat() as again:
                here, following.value = following.value, following.value + 1
                for index in _cases(b, here, span):
                    _, flag, *_ = run(index, alone=True)
                    if index in jumps:
                        is_taken = b.load(flag, U8).eq(0)
                        following.value = b.select(is_taken, jumps[index], following.value)
                again.value = following.value < span.stop

        with b.when(share.is_in_range):
            for index in _cases(b, step, range(len(self._programs))):
                if not (span := next((each for each in spans if index in each), None)):
                    run(index)
                elif index == span.start:
                    run_span(span)
        return b

    def _whole(self) -> Builder:
        b = Builder(self.name, [PTR] * self._pointers)
        only_share = b.constant(I32, 0), b.constant(I32, 1)
        with b.loop(0, len(self._programs)) as step:
            b.call_void(f"{self.name}_step", b.value(step, I64).to(I32), *b.parameters, *only_share)
        return b

    def _header(self) -> bytes:
        name, ports = self.name, self.inputs + self.outputs
        names = parameter_names((port.name for port in ports), beside=_OTHER_PARAMETERS)
        named = dict(zip(names, ports, strict=True))
        paragraphs = [
            f"A network, generated by pooldnn for {self.isa.name}.",
            "",
            *(_described(*item) for item in named.items()),
            "",
            "Each pointer is to the element at index 0 of every axis, and an output overlaps "
            f"nothing else. memory is {name.upper()}_MEMORY_BYTES(threads) bytes, aligned to "
            f"{ALIGNMENT}, and may hold anything before a run.",
            "",
            f"{name} does everything on one thread. With several, each calls {name}_step with its "
            f"thread_id for steps 0 to {name.upper()}_STEPS - 1, with a barrier after each.",
        ]
        if any(step.fault for step in self.timetable.steps):
            paragraphs += "", _OUT_OF_RANGE
        macros = [
            f"STEPS {len(self._programs)}",
            f"MEMORY_BYTES(threads) ({self.shared_bytes}L + {self.thread_bytes}L * (threads))",
        ]
        pointers = ", ".join(
            pointer(key, port.value.dtype, output=port in self.outputs)
            for key, port in named.items()
        )
        functions = [
            f"{name}({pointers}, void *memory)",
            f"{name}_step(int step, {pointers}, void *memory, int thread_id, int num_threads)",
        ]
        return header(name, paragraphs, macros, functions)


def _program(step: SizedStep) -> KernelProgram:
    assert step.packed.size_class.pd
    with blaming(step.packed.names):
        return generated(step.packed.size_class.pd)


def _least_isa(network: Network, programs: list[KernelProgram]) -> Isa:
    """The least ISA that covers every kernel, so that the object asks no more of a CPU."""
    for isa in reversed(isas_of(instance_of(network).engine)):
        if all(isa.covers(program.isa) for program in programs):
            return isa
    raise Unimplemented("an object file is for one kind of CPU. Give the engine an ISA.")


def _spans(jumps: Mapping[int, int]) -> list[range]:
    """The outermost branches and loops. Thread 0 does each one whole, as its first step."""
    spans: list[range] = []
    for start, stop in sorted((min(at, to), max(at + 1, to)) for at, to in jumps.items()):
        if spans and start < spans[-1].stop:
            start, stop = spans[-1].start, max(stop, spans.pop().stop)
        spans.append(range(start, stop))
    return spans


def _cases(b: Builder, selector: Value, cases: range) -> Iterator[int]:
    """Emit the body for each case, behind a binary search. Other numbers do nothing."""
    if len(cases) <= 1:
        for case in cases:
            with b.when(selector.eq(case)):
                yield case
        return
    half = len(cases) // 2
    with b.when(selector < cases[half]):
        yield from _cases(b, selector, cases[:half])
    with b.when(selector >= cases[half]):
        yield from _cases(b, selector, cases[half:])


def _described(parameter: str, port: Port) -> str:
    value, own_name = port.value, f" ({harmless(port.name)})" * (port.name != parameter)
    form = value.layout or f"{value.dtype} {value.shape}, in C order"
    return f"{parameter}{own_name}: {form}, {port.nbytes} bytes"
