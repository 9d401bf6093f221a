"""A few of the graph fuzzer's models, and that the fuzzer notices a fault and shrinks it."""

import pytest

from pooldnn.graph import passes
from pooldnn.graph.passes.rewriting import at_every_node

pytest.importorskip("onnxruntime")

from tools.fuzz.comparing import Mismatch
from tools.fuzz.graphs.__main__ import shrunk
from tools.fuzz.graphs.checking import check, check_mutated
from tools.fuzz.graphs.models import Builder, Recipe


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph(seed):
    check(Recipe.of(seed))


def test_damaged_files_run_or_are_refused(tmp_path):
    for seed in range(20):
        check_mutated(Recipe.of(seed), tmp_path)


def test_a_wrong_rewrite_is_found_and_shrunk(monkeypatch):
    @at_every_node
    def drop_sigmoids(node, sweep):
        formula = getattr(node.op, "formula", None)
        return node.src if formula and formula.function == "sigmoid" else None

    def attempt(recipe):
        try:
            check(recipe)
        except Mismatch as error:
            return str(error)

    def operators(recipe):
        return [node.op_type for node in Builder(recipe).model().graph.node]

    monkeypatch.setattr(passes, "PASSES", (drop_sigmoids,))
    recipes = (r for r in map(Recipe.of, range(200)) if "Sigmoid" in operators(r)[-3:])
    recipe = next(recipe for recipe in recipes if len(recipe.moves) > 3 and attempt(recipe))
    small, complaint = shrunk(recipe, attempt(recipe), attempt)
    assert "with its passes" in complaint
    assert len(small.moves) <= 2 and "Sigmoid" in operators(small)
