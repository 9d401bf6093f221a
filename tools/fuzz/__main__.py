"""Run seeded random problems on the tuned kernels. Each failure prints a line to reproduce it."""

import argparse
import sys
from collections import Counter

from pooldnn.runtime.entry import entry_points
from tools.fuzz import (
    convolution,
    convolution_oracle,
    eltwise,
    gaps,
    gaps_oracle,
    pooling,
    pooling_oracle,
    pooling_sizes,
)
from tools.fuzz.comparing import Mismatch
from tools.fuzz.isolation import complaint_of, isolated
from tools.fuzz.problem import Dice
from tools.fuzz.running import ISAS, engine_for, exercise, tuned_acceptors

PRIMITIVES = {
    "pooling": (pooling.generate, pooling_oracle.Oracle),
    "gaps": (gaps.generate, gaps_oracle.Oracle),
    "convolution": (convolution.generate, convolution_oracle.Oracle),
    "eltwise": (eltwise.generate, eltwise.Oracle),
}
# Those that share a compiled kernel.
_OTHER_SIZES = {"convolution": convolution.other_sizes, "pooling": pooling_sizes.other_sizes}


def _on_sizes(pd, problem, oracle, other_sizes):
    exercise(pd, problem, oracle)
    for other, its in other_sizes(problem, pd) if other_sizes else ():
        try:
            exercise(its, other, type(oracle)(other, use_torch=False))
        except Mismatch as error:
            raise Mismatch(f"at {other.desc.src.dims}: {error}") from error


def _outcomes(problem, make_oracle, other_sizes, options):
    """Each implementation's ISA, name and complaint."""
    dice = Dice(f"engine {problem.seed}")
    threads, some_isa = dice.choice([1, 2, 3, 5]), dice.choice(list(ISAS))
    try:
        oracle = make_oracle(problem, use_torch=not options.no_torch)
    except Exception as error:
        if options.debug:
            raise
        yield some_isa, "ref", complaint_of(error)
        return
    yield some_isa, "ref", None
    for isa in ISAS if options.isa == "all" else [options.isa or some_isa]:
        for pd in tuned_acceptors(problem.desc, engine_for(isa, threads)):
            work = pd, problem, oracle, other_sizes
            complaint = _on_sizes(*work) if options.debug else isolated(_on_sizes, *work)
            yield isa, f"{pd.impl_name.split(':')[0]}:{isa}", complaint


def _options(arguments):
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the first problem; the others follow it")
    add("--count", type=int, default=100)
    add("--primitive", choices=PRIMITIVES, help="by default, each seed makes one of each")
    add("--isa", choices=[*ISAS, "all"], help="by default, each seed picks one")
    add("--prop", help="skip problems of another propagation, such as backward_data")
    add("--no-torch", action="store_true", help="compare with the reference alone")
    add("--max-failures", type=int, default=20, help="stop after this many")
    add("--debug", action="store_true", help="print each problem, and fail with a traceback")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = _options(arguments)
    entry_points()  # compiled once, for all the children
    runs, failures = Counter(), 0
    for seed in range(options.seed, options.seed + options.count):
        for primitive in [options.primitive] if options.primitive else PRIMITIVES:
            generate, make_oracle = PRIMITIVES[primitive]
            problem = generate(seed)
            if options.prop and options.prop not in getattr(problem.desc, "prop", "forward"):
                continue
            if options.debug:
                print(problem, flush=True)
            outcomes = _outcomes(problem, make_oracle, _OTHER_SIZES.get(primitive), options)
            for isa, name, complaint in outcomes:
                runs[name] += 1
                if complaint:
                    failures += 1
                    command = f"--primitive {primitive} --seed {seed} --count 1 --isa {isa}"
                    summary = f"{name}: {complaint}; {problem.summary()}"
                    print(f"python -m tools.fuzz {command}  # {summary}", flush=True)
        if failures >= options.max_failures:
            break
    tally = ", ".join(f"{name} {count}" for name, count in sorted(runs.items()))
    print(f"{runs['ref']} problems, {failures} failures. Runs: {tally}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
