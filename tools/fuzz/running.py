"""Running a problem on one implementation, with every buffer between guard pages."""

import contextlib
import dataclasses

import numpy as np

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.codegen.isa import AVX2, AVX2_VNNI, AVX512, AVX512_VNNI
from pooldnn.runtime.tuned import Tuned
from pooldnn.runtime.weights import WeightsArgument
from tools.fuzz.comparing import Mismatch, require_equal
from tools.fuzz.guard import Guarded, guarded_bytes
from tools.fuzz.problem import Dice


def _runnable_isas():
    isas = {isa.name: isa for isa in llvm.host_isas() if not isa.is_extension}
    if isas and llvm.host_arch() == AVX512.arch and AVX512.name not in isas:
        best = llvm.host_isas()[0]
        tuning = dataclasses.replace(AVX512.tuning, cpu=best.tuning.cpu)
        isas["avx512-split"] = dataclasses.replace(AVX512, tuning=tuning, features=best.features)
    return isas


# The host's own, and AVX-512's vector width with LLVM splitting the vectors.
ISAS = _runnable_isas()


def _with_dot_products():
    """Where the host lacks the instruction, portable IR stands in for it."""
    host = llvm.host_isas()
    isas = {isa.name: isa for isa in host if isa.is_extension}
    for isa in (AVX512_VNNI, AVX2_VNNI) if AVX2 in host else ():
        tuning = dataclasses.replace(isa.tuning, cpu=host[0].tuning.cpu)
        isas.setdefault(
            isa.name, dataclasses.replace(isa, tuning=tuning, features=host[0].features)
        )
    return isas


# For products of integers, which are all that these add to.
BYTE_ISAS = ISAS | _with_dot_products()


def engine_for(isa, threads=1):
    """An engine whose only candidates are the reference and those of one of `ISAS`."""
    if isa == "any":
        return dnn.Engine(isa=isa, threads=threads)
    engine = dnn.Engine(isa=BYTE_ISAS[isa].name, threads=threads)
    engine._isas = (BYTE_ISAS[isa],)
    if BYTE_ISAS[isa].is_extension:  # it adds to its base, and has no kernels for the rest
        base = isa.partition("_")[0]
        engine._isas += (ISAS.get(base) or ISAS[f"{base}-split"],)
    return engine


def tuned_acceptors(desc, engine):
    answers = dnn.candidates(desc, engine)
    names = [c.name for c in answers if c.reason is None and not c.name.startswith("ref")]
    return [dnn.PrimitiveDesc(desc, engine, impl=name) for name in names]


def forced_strategies(pd):
    """The problem on each strategy that has a plan for it, by name, at the ISA of `pd`."""
    isa, forced = pd.impl_name.partition(":")[2], {}
    tuned = [impl for impl in pd._ranking if isinstance(impl, Tuned)]
    for name in dict.fromkeys(each.name for impl in tuned for each in impl.family.strategies):
        with contextlib.suppress(dnn.Unimplemented):
            forced[name] = dnn.PrimitiveDesc(pd.desc, pd.engine, impl=f":{isa}", strategy=name)
    return forced


def every_strategy(desc, engine):
    """A `PrimitiveDesc` for each strategy of the engine's first ISA that takes the problem."""
    tuned = dnn.PrimitiveDesc(desc, engine)._ranking[0]
    assert isinstance(tuned, Tuned)
    if tuned.declines(desc):
        return []
    names = [name for name, plan in tuned.answers(desc).items() if not isinstance(plan, str)]
    return [dnn.PrimitiveDesc(desc, engine, impl=tuned.name, strategy=name) for name in names]


def _guarded_weights(pd, inputs, side):
    packed = pd.pack_weights(inputs["weights"], inputs["bias"])
    if pd.impl_name.startswith("ref"):
        return packed
    moved = guarded_bytes(packed._array.size, side)
    moved[:] = packed._array
    return dataclasses.replace(packed, _array=moved)


class _Run:
    """A primitive bound to guarded copies of the inputs, and to outputs full of garbage."""

    def __init__(self, primitive, inputs, *, side="end", misalign=0, scratch_threads=None):
        place = {"side": side, "misalign": misalign}
        self.inputs, self.outputs = {}, {}
        for name, spec in primitive._arguments.items():
            if not isinstance(spec, WeightsArgument):
                group = self.outputs if spec.output else self.inputs
                group[name] = Guarded(spec.md, inputs.get(name), **place)
        tensors = self.inputs | self.outputs
        if "bias" in inputs:
            tensors["weights"] = _guarded_weights(primitive.pd, inputs, side)
        operands = [tensors.pop(name) for name in list(tensors) if name.startswith("operands")]
        if scratch_threads:
            size = primitive.pd.scratchpad_size(scratch_threads)
            tensors["scratchpad"] = guarded_bytes(size, **place)
        self.bound = primitive.bind(**tensors, operands=operands)

    def whole(self):
        self.bound()
        return self._results()

    def in_shares(self, order):
        """Each share starts from the same garbage, so that none can lean on another's work."""
        merged = {name: tensor.initial_pages.copy() for name, tensor in self.outputs.items()}
        for thread_id in order:
            self.bound(thread_id, len(order))
            for name, tensor in self.outputs.items():
                written = tensor.pages != tensor.initial_pages
                if (written & (merged[name] != tensor.initial_pages)).any():
                    raise Mismatch(f"two of {len(order)} shares write the same part of {name}")
                np.copyto(merged[name], tensor.pages, where=written)
                tensor.pages[:] = tensor.initial_pages
        for name, tensor in self.outputs.items():
            tensor.pages[:] = merged[name]
        return self._results()

    def _results(self):
        for name, tensor in self.inputs.items():
            if not tensor.is_untouched():
                raise Mismatch(f"the input {name} was written to")
        for name, tensor in self.outputs.items():
            if not tensor.gaps_are_untouched():
                raise Mismatch(f"bytes between or around the elements of {name} were written to")
            if not tensor.tail_is_zero():
                raise Mismatch(f"the blocked tail of {name} is not zero")
        return {name: tensor.values for name, tensor in self.outputs.items()}


def run_once(pd, inputs, **place):
    """The outputs by name. They and the inputs are in logical order."""
    return _Run(dnn.Primitive(pd), inputs, **place).whole()


def run_reference(desc, inputs):
    return run_once(dnn.PrimitiveDesc(desc, dnn.Engine(threads=1), impl="ref"), inputs)


def exercise(pd, problem, oracle):
    """Run whole and in shuffled shares, flush with either guard page, and check the results."""
    dice, primitive = Dice(f"running {problem.seed}"), dnn.Primitive(pd)
    shares = dice.choice([2, 2, 3, 4, 7, 23])
    sides = dice.sample(["start", "end"], 2)

    def bound(side, threads, misalign=0):
        scratch = threads if dice.chance(0.7) else None
        return _Run(
            primitive, problem.inputs, side=side, misalign=misalign, scratch_threads=scratch
        )

    whole = bound(sides[0], pd.engine.threads).whole()
    oracle.check(whole, pd.impl_name)
    others = {
        f"in {shares} shares": bound(sides[1], shares).in_shares(
            dice.sample(range(shares), shares)
        ),
        "misaligned": bound(sides[0], pd.engine.threads, dice.choice([1, 2, 4, 8, 24])).whole(),
    }
    for how, outputs in others.items():
        for name, values in outputs.items():
            require_equal(f"{name}, {how}", values, whole[name])
