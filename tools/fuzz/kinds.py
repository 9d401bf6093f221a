"""The kinds of problem, and the checks that one seed of a kind stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import pooldnn as dnn
from tools.fuzz import (
    attention,
    convolution,
    convolution_oracle,
    dynamic_models,
    eltwise,
    gaps,
    gaps_oracle,
    inner_product,
    matmul,
    narrow_models,
    ndimage,
    normalization,
    pooling,
    pooling_niches,
    pooling_oracle,
    pooling_sizes,
    recurrent,
    reduction,
    resampling,
    softmax,
)
from tools.fuzz.comparing import Mismatch
from tools.fuzz.convolution import INT8, INT16, Variant
from tools.fuzz.problem import Dice
from tools.fuzz.running import (
    BYTE_ISAS,
    ISAS,
    engine_for,
    exercise,
    forced_strategies,
    tuned_acceptors,
)

_THREADS = 1, 2, 3, 5
# Each of these costs more than the problem itself, so only this share of the seeds does it.
_WITH_OTHER_SIZES, _WITH_ANOTHER_STRATEGY = 0.25, 0.3
# These accept so few problems that they run whenever they do.
_NARROW_STRATEGIES = {"flat", "bins", "columns", "scatter", "interleaved"}
_NARROW_STRATEGIES |= {
    f"integer_{name}" for name in ("tiles", "direct", "winograd", "panels", "steps")
}


@dataclass(frozen=True)
class Scope:
    """How much of a problem's possible runs to make."""

    isa: str | None = None  # one of them, or "all"; by default the seed picks one
    thorough: bool = False  # every strategy, each on other sizes too
    use_torch: bool = True

    def isas(self, dice, choices):
        some = dice.choice(list(choices))
        return list(choices) if self.isa == "all" else [self.isa or some]


@dataclass(frozen=True)
class Primitives:
    """Problems with a descriptor."""

    share: int  # of the seeds
    case: Callable  # from a seed to a problem, and its oracle if that comes with it
    oracle: Callable | None = None
    other_sizes: Callable | None = None  # problems that share a compiled kernel

    def checks(self, seed, scope):
        """Yield the problem, and then each implementation's name, strategy and check."""
        dice = Dice(f"engine {seed}")
        problem, oracle = (self.case(seed), None) if self.oracle else self.case(seed)
        yield problem
        if self.oracle:  # making one checks the reference
            made = []
            yield "ref", None, lambda: made.append(self.oracle(problem, use_torch=scope.use_torch))
            if not made:
                return
            (oracle,) = made
        else:
            reference = dnn.PrimitiveDesc(problem.desc, impl="ref")
            yield "ref", None, partial(exercise, reference, problem, oracle)
        desc = problem.desc
        in_integers = "weights" in problem.inputs and desc.src.dtype in INT8
        in_integers |= desc.attr.precision == "fast" or getattr(desc, "in_bytes", False)
        threads, resizes = dice.choice(_THREADS), dice.chance(_WITH_OTHER_SIZES) or scope.thorough
        for isa in scope.isas(dice, BYTE_ISAS if in_integers else ISAS):
            for pd in _contenders(problem, engine_for(isa, threads), scope):
                check = partial(self._check, pd, problem, oracle, resizes=resizes)
                yield pd.impl_name, pd._program.plan.name, check

    def _check(self, pd, problem, oracle, *, resizes):
        exercise(pd, problem, oracle)
        for other, its in self.other_sizes(problem, pd) if resizes and self.other_sizes else ():
            try:
                exercise(its, other, self.oracle(other, use_torch=False))
            except Mismatch as error:
                raise Mismatch(f"at {other.desc.src.dims}: {error}") from error


def _contenders(problem, engine, scope):
    """Every implementation that accepts, and then strategies that lost on cost."""
    dice, accepted = Dice(f"strategy {problem.seed}"), tuned_acceptors(problem.desc, engine)
    # An extension's base has seeds of its own.
    accepted = [pd for pd in accepted if pd.impl_name.endswith(engine.isa)] or accepted
    if not accepted:
        return []
    chosen = {pd._program.plan.name for pd in accepted}
    losers = {name: pd for name, pd in forced_strategies(accepted[0]).items() if name not in chosen}
    wanted = set(losers if scope.thorough else _NARROW_STRATEGIES)
    if losers and dice.chance(_WITH_ANOTHER_STRATEGY):
        wanted.add(dice.choice(list(losers)))
    return accepted + [pd for name, pd in losers.items() if name in wanted]


@dataclass(frozen=True)
class Calls:
    """Problems with no descriptor, from a module with `generate` and `exercise`."""

    share: int
    module: ModuleType
    isas: tuple  # `any` has no generated kernels

    def checks(self, seed, scope):
        dice, call = Dice(f"engine {seed}"), self.module.generate(seed)
        yield call
        threads, name = dice.choice(_THREADS), self.module.__name__.rpartition(".")[2]
        for isa in scope.isas(dice, self.isas):
            check = partial(self.module.exercise, call, engine_for(isa, threads))
            yield f"{name}:{isa}", call.name, check


def _statistics(share, **options):
    return Primitives(share, partial(gaps.generate, **options), gaps_oracle.Oracle)


def _convolutions(share, **options):
    generate, other_sizes = (
        partial(function, variant=Variant(**options))
        for function in (convolution.generate, convolution.other_sizes)
    )
    return Primitives(share, generate, convolution_oracle.Oracle, other_sizes)


_SMALL_INTEGERS = INT8 | INT16

KINDS = {
    "pooling": Primitives(4, pooling.generate, pooling_oracle.Oracle, pooling_sizes.other_sizes),
    "pooling_niches": Primitives(1, pooling_niches.generate, gaps_oracle.Oracle),
    "gaps": _statistics(2),
    "ranks": _statistics(2, algorithms=gaps.RANKS),
    "variance": _statistics(1, algorithms=gaps.SPREADS),
    "pooling_borders": _statistics(2, bordered=True),
    "convolution": _convolutions(4),
    "convolution_borders": _convolutions(1, bordered=True),
    "convolution_int8": _convolutions(2, dtypes=INT8),
    # The reference sums these as Python's integers.
    "convolution_int16": _convolutions(1, dtypes=INT16, most_products=200_000),
    "convolution_mixed": _convolutions(1, dtypes=_SMALL_INTEGERS, float_weights=True),
    "convolution_fast": _convolutions(2, precision="fast"),
    "eltwise": Primitives(2, eltwise.generate, eltwise.Oracle),
    "softmax": Primitives(2, softmax.case),
    "resampling": Primitives(2, resampling.case),
    "inner_product": Primitives(2, inner_product.case),
    "matmul": Primitives(3, matmul.case),
    "matmul_fast": Primitives(1, partial(matmul.case, precision="fast")),
    "matmul_blocks": Primitives(1, matmul.block_case),
    "attention": Primitives(2, attention.case),
    "attention_fast": Primitives(1, partial(attention.case, precision="fast")),
    "narrow_models": Calls(2, narrow_models, (*BYTE_ISAS, "any")),
    "recurrent": Primitives(1, recurrent.case),
    "recurrent_fast": Primitives(1, partial(recurrent.case, precision="fast")),
    "dynamic_models": Calls(3, dynamic_models, (*ISAS, "any")),
    "normalization": Primitives(1, normalization.case),
    "reduction": Primitives(1, reduction.case),
    "gather": Primitives(1, reduction.gather_case),
    "ndimage": Calls(7, ndimage, (*ISAS, "any")),
}
# Any stretch of as many seeds as the shares add up to holds every kind.
_DEAL = [name for name, kind in KINDS.items() for _ in range(kind.share)]


def kind_of(seed):
    return _DEAL[seed % len(_DEAL)]
