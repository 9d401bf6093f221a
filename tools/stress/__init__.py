"""Hard use of the library. Each scenario needs a fresh process, and fails by an assertion."""

import importlib

from tools.stress.harness import SCENARIOS

# The tests leave these out, or cut them short.
LONG = {"distinct_primitives", "many_loads", "many_sizes", "long_graph"}
LONG |= {
    "sixteen_threads_at_random_sizes",
    "ten_times_the_batch_length_and_layers",
    "damaged_cache_entries",
}


def scenarios(wanted=None):
    """By name: all, or at least the one that is wanted. ONNX takes longer to import than most."""
    for module in "primitives", "networks", "service":
        if wanted not in SCENARIOS:
            importlib.import_module(f"{__name__}.{module}")
    return SCENARIOS
