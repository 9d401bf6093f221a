"""Hard use of the library. Each scenario needs a fresh process, and fails by an assertion."""

import importlib

from tools.stress.harness import SCENARIOS

# The tests leave these out, or cut them short.
LONG = {"distinct_primitives", "many_loads", "many_sizes", "long_graph"}


def scenarios(wanted=None):
    """By name: all, or at least the one that is wanted. ONNX takes longer to import than most."""
    for module in "primitives", "networks":
        if wanted not in SCENARIOS:
            importlib.import_module(f"{__name__}.{module}")
    return SCENARIOS
