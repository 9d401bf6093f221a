"""A few random problems for each strategy that multiplies in few bits."""

import contextlib
import itertools
from functools import partial

import pooldnn as dnn
from tools.fuzz import attention, convolution, convolution_oracle, matmul, recurrent

_FAST = convolution.Variant(precision="fast", most_products=3_000_000)


def _convolution(seed):
    problem = convolution.generate(seed, variant=_FAST)
    return problem, partial(convolution_oracle.Oracle, problem)


def _made(case, seed):
    problem, oracle = case(seed)
    return problem, lambda: oracle


# A strategy, and what makes a problem and its oracle's maker from a seed.
_SOURCES = [
    ("integer_tiles", partial(_made, partial(matmul.case, precision="fast"))),
    ("integer_tiles", partial(_made, matmul.block_case)),
    ("block_tiles", partial(_made, matmul.block_case)),
    ("integer_panels", partial(_made, partial(attention.case, precision="fast"))),
    ("integer_steps", partial(_made, partial(recurrent.case, precision="fast"))),
    ("integer_direct", _convolution),
    ("integer_winograd", _convolution),
]
_SEEDS_APART = 1000


def cases_for(engine, turn, count=3):
    """So many of (pd, problem, oracle) from each source. Each turn has other problems."""
    for strategy, make in _SOURCES:
        seeds = range(turn * _SEEDS_APART, (turn + 1) * _SEEDS_APART)
        found = list(itertools.islice(_accepted(engine, strategy, map(make, seeds)), count))
        assert len(found) == count, strategy
        yield from found


def _accepted(engine, strategy, problems):
    for problem, make_oracle in problems:
        with contextlib.suppress(dnn.Unimplemented):
            yield dnn.PrimitiveDesc(problem.desc, engine, strategy=strategy), problem, make_oracle()
