"""The estimate by which Winograd's plans compete, with one another and with direct kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pooldnn.convolution.staging import staging_cycles
from pooldnn.core.window import ceil_div

if TYPE_CHECKING:
    from pooldnn.convolution.winograd.plan import Winograd

_LEAST_GAIN = 1.1  # over a direct kernel, which is more accurate
# To transform a vector, by the tile's side, with 16 registers and with 32. Large tiles spill.
_CYCLES_A_POINT = {4: (2.6, 2.0), 6: (3.4, 2.4), 8: (5.2, 3.6)}
_CYCLES_A_COPY = 0.5  # of a vector, into the patch
_NEAR_BYTES, _WAIT_A_BYTE = 512 << 10, 1 / 60  # each item fetches larger weights anew
_MEMORY_BYTES_A_CYCLE = 10
# In cycles, for the memory that weights take. Networks lose nothing up to this, and some gain.
_PRICE_OF_A_BYTE = 1 / 16


def winograd_cycles(plan: Winograd) -> float:
    """The time of one image, with a handicap for its rounding and for the size of its weights."""
    problem = plan.problem
    matrices = plan.points * plan.down.phases * plan.right.phases * problem.groups
    weights_bytes = matrices * plan.panels.panels.total * plan.panel_bytes
    slab = _multiplying(plan, matrices, weights_bytes) + _transforming(plan) + _copying(plan)
    image = problem.windows(0).positions * slab + staging_cycles(problem)
    return image * _LEAST_GAIN + weights_bytes * _PRICE_OF_A_BYTE


def _multiplying(plan: Winograd, matrices: int, weights_bytes: int) -> float:
    """The cycles of one slab's products, and of waiting for their weights."""
    steps = plan.panels.tile.steps(plan.problem.kernel[0] * plan.inputs) + plan.idle_steps
    items = [(h * w, i * j) for h, i in plan.rows.lengths for w, j in plan.columns.lengths]
    cycles = matrices * sum(n * plan.panels.cycles(tiles, steps) for tiles, n in items)
    # The first item fetches the weights from main memory, and the others from a cache.
    count = plan.rows.count * plan.columns.count
    cycles += max(0, weights_bytes / _MEMORY_BYTES_A_CYCLE - cycles / count)
    if weights_bytes > _NEAR_BYTES:
        cycles += count * weights_bytes * _WAIT_A_BYTE
    return cycles


def _transforming(plan: Winograd) -> float:
    """The cycles of transforming one slab's inputs, and its products."""
    problem, down, right, deep = plan.problem, plan.down, plan.right, plan.problem.windows(0)
    inputs = deep.band.total * plan.inputs
    outputs = deep.phases * down.phases * right.phases * problem.outputs
    vectors = sum(ceil_div(count * problem.groups, problem.lanes) for count in (inputs, outputs))
    if plan.runs > 1:  # each run ends in a vector of its own
        joined = right.runs if plan.patch.pitch == problem.inputs else 1
        spare = -joined * problem.inputs % problem.lanes / problem.lanes
        vectors += int(spare * plan.runs // joined * problem.groups * deep.band.total)
    each = _CYCLES_A_POINT[right.side][problem.isa.registers > 16]
    return down.tiles * right.tiles * vectors * plan.points * each


def _copying(plan: Winograd) -> float:
    """The cycles of filling one slab's patches."""
    deep, rows, columns = plan.patch.bands
    pixels = plan.rows.count * plan.columns.count * deep.total * rows.total * columns.total
    return pixels * plan.problem.inputs / plan.problem.lanes * _CYCLES_A_COPY
