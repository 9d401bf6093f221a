"""Run seeded random ONNX graphs. A failure shrinks to a small graph, which is printed."""

import argparse
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx.printer
from onnx.helper import make_tensor_value_info

from pooldnn.runtime.entry import entry_points
from tools.fuzz.graphs.checking import check, check_mutated
from tools.fuzz.graphs.models import Builder, Recipe
from tools.fuzz.isolation import isolated, supervised
from tools.fuzz.running import BYTE_ISAS


def shrunk(recipe, complaint, attempt):
    """Leave out moves for as long as it still fails. Return what is left, and its complaint."""
    for number in reversed(recipe.moves):
        shorter = replace(recipe, moves=tuple(n for n in recipe.moves if n != number))
        if found := attempt(shorter):
            return shrunk(shorter, found, attempt)
    return recipe, complaint


def _text(recipe):
    """With its large weights shown as inputs."""
    model = Builder(recipe).model()
    graph = model.graph
    for tensor in [each for each in graph.initializer if len(each.raw_data) > 64]:
        graph.input.append(make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        graph.initializer.remove(tensor)
    return onnx.printer.to_text(model)


def _described(recipe, complaint, attempt):
    if not attempt(recipe):
        return f"--seed {recipe.seed}  # only after the graphs before it: {complaint}"
    small, complaint = shrunk(recipe, complaint, attempt)
    return f"--seed {recipe.seed} --count 1  # {complaint}\n{_text(small)}"


def _options(arguments):
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz.graphs", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the first graph; the others follow it")
    add("--count", type=int, default=100)
    add("--isa", choices=[*BYTE_ISAS, "any"], help="by default, each seed picks one")
    add("--mutate", action="store_true", help="damage each file; it must run or be refused")
    add("--max-failures", type=int, default=10, help="stop after this many")
    return parser.parse_args(arguments)


def main(arguments=None):
    options, done, failures = _options(arguments), 0, 0
    entry_points()  # compiled once, for all the children
    recipes = list(map(Recipe.of, range(options.seed, options.seed + options.count)))
    with tempfile.TemporaryDirectory() as folder:
        run = partial(check, isa=options.isa)
        if options.mutate:
            run = partial(check_mutated, folder=Path(folder))
        for recipe, found in supervised(run, recipes):
            done += 1
            if found:
                failures += 1
                print(_described(recipe, found[-1], partial(isolated, run)), flush=True)
            if failures >= options.max_failures:
                break
    print(f"{done} graphs, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
