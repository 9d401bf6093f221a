"""Importing a module of scenarios adds them to the list."""

from tools.stress import networks, primitives
from tools.stress.harness import SCENARIOS

__all__ = ["LONG", "SCENARIOS", "networks", "primitives"]

# The tests leave these out, or cut them short.
LONG = {"distinct_primitives", "many_loads", "many_sizes", "long_graph"}
