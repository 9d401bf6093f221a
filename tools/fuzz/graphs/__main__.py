"""Run seeded random ONNX graphs. A failure shrinks to a small graph, which is printed."""

import argparse
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx.printer

from pooldnn.runtime.entry import entry_points
from tools.fuzz.graphs.checking import check, check_mutated
from tools.fuzz.graphs.models import Builder, Recipe
from tools.fuzz.isolation import isolated
from tools.fuzz.running import BYTE_ISAS

_BATCH = 20  # graphs of one child, which share its imports and kernels


def shrunk(recipe, complaint, attempt):
    """Leave out moves for as long as it still fails. Return what is left, and its complaint."""
    for number in reversed(recipe.moves):
        shorter = replace(recipe, moves=tuple(n for n in recipe.moves if n != number))
        if found := attempt(shorter):
            return shrunk(shorter, found, attempt)
    return recipe, complaint


def _text(recipe):
    model = Builder(recipe).model()
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 64:
            tensor.raw_data = b""
    return onnx.printer.to_text(model)


def _options(arguments):
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz.graphs", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the first graph; the others follow it")
    add("--count", type=int, default=100)
    add("--isa", choices=[*BYTE_ISAS, "any"], help="by default, each seed picks one")
    add("--mutate", action="store_true", help="damage each file; it must run or be refused")
    add("--max-failures", type=int, default=10, help="stop after this many")
    return parser.parse_args(arguments)


def _each(run, recipes):
    for recipe in recipes:
        run(recipe)


def main(arguments=None):
    options, done, failures = _options(arguments), 0, 0
    entry_points()  # compiled once, for all the children
    recipes = list(map(Recipe.of, range(options.seed, options.seed + options.count)))
    with tempfile.TemporaryDirectory() as folder:
        run = partial(check, isa=options.isa)
        if options.mutate:
            run = partial(check_mutated, folder=Path(folder))
        while done < len(recipes) and failures < options.max_failures:
            batch = recipes[done : done + _BATCH]
            done += len(batch)
            if not (of_batch := isolated(_each, run, batch, cpu_seconds=60 * len(batch))):
                continue
            alone = [(recipe, found) for recipe in batch if (found := isolated(run, recipe))]
            failures += len(alone) or 1
            if not alone:
                print(f"--seed {batch[0].seed} --count {len(batch)}  # only in a row: {of_batch}")
            for recipe, found in alone:
                small, complaint = shrunk(recipe, found, partial(isolated, run))
                print(f"--seed {recipe.seed} --count 1  # {complaint}\n{_text(small)}", flush=True)
    print(f"{done} graphs, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
