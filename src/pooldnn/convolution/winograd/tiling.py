"""Which problems have Winograd tiles, and how an axis is cut into them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.loops import steps_within
from pooldnn.codegen.values import Int
from pooldnn.convolution.desc import WINOGRAD_UNITS, BaseConvolutionDesc
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.winograd.cook_toom import Transforms, transforms
from pooldnn.core.dtypes import Array
from pooldnn.core.window import Axis, ceil_div


def why_no_winograd(desc: BaseConvolutionDesc) -> str | None:
    taps = tuple(map(ceil_div, desc.kernel, desc.stride))[-2:]
    what = "phases" if max(desc.stride[-2:]) > 1 else "a kernel"
    if not desc.src.dtype.is_float:
        return f"Winograd's transforms are not exact, so they take no {desc.src.dtype}."
    if max(desc.dilation[-2:]) > 1:
        return f"Winograd needs dilation 1, and this problem has {desc.dilation}."
    if taps[0] != taps[-1] or taps[0] == 1:
        return f"Winograd needs {what} of square shape and at least 2 taps a side, not {taps}."
    if (unit := desc.winograd_unit or max(WINOGRAD_UNITS)) <= taps[0]:
        return f"A Winograd tile of {unit} is too small for {what} of {taps[0]} taps a side."
    return None


@dataclass(frozen=True)
class AxisTiles:
    """One axis in tiles of `side` inputs. A position has one output for each phase.

    A strided convolution has stride 1 over its input dealt into runs, which count as channels.
    """

    axis: Axis
    transposed: bool
    side: int
    is_careful: bool = False  # its products have few digits to lose

    @classmethod
    def of(cls, problem: Problem, index: int, unit: int, *, is_careful: bool = False) -> AxisTiles:
        axis = problem.axes[index]
        return cls(axis, problem.transposed, unit if axis.kernel > axis.stride else 1, is_careful)

    @property
    def phases(self) -> int:
        return self.axis.stride if self.transposed else 1

    @property
    def runs(self) -> int:
        return 1 if self.transposed else self.axis.stride

    @property
    def taps(self) -> int:
        """The taps of one phase or run."""
        return ceil_div(self.axis.kernel, self.axis.stride)

    @property
    def dealt_kernel(self) -> int:
        return ceil_div(self.axis.kernel, self.runs)

    @property
    def _cropped(self) -> int:
        """The outputs of a deconvolution's first position that lie in the cropped margin."""
        return self.axis.before % self.phases if self.transposed else 0

    @property
    def positions(self) -> int:
        axis = self.axis
        return ceil_div(axis.size + self._cropped, self.phases) if self.transposed else axis.out

    def input(self, position: Int) -> Int:
        """The first input that a position reads."""
        if self.transposed:
            return position + (self.axis.before // self.phases - self.taps + 1)
        return position * self.runs - self.axis.before

    @property
    def step(self) -> int:
        """The positions of a tile."""
        return self.side - self.taps + 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.positions, self.step)

    def output(self, position: Int) -> Int:
        """The first of a position's outputs."""
        return position * self.phases - self._cropped

    def in_tile(self, output: Int) -> Int:
        """The number there of an output's position, counted from the start of some tile."""
        return output // self.phases % self.step

    def real_outputs(self, b: Builder, origin: Int, tile: Int, phase: Int) -> tuple[Int, Int, int]:
        """The range of a tile's outputs of one phase that lie in dst, counted from `origin`."""
        first = tile * (self.step * self.phases) + phase
        size = self.axis.size if self.transposed else self.axis.out
        start, stop = steps_within(b, origin + first, self.phases, self.step, size)
        return first + start * self.phases, first + stop * self.phases, self.phases

    @property
    def transforms(self) -> Transforms:
        return transforms(self.side, self.taps, is_careful=self.is_careful)

    def weights_matrix(self) -> Array:
        """(phases, side, kernel). A deconvolution's phase has every stride-th tap, reversed."""
        matrix = np.zeros((self.phases, self.side, self.taps * self.phases))
        one = np.array(self.transforms.weights, float)
        for phase in range(self.phases):
            matrix[phase, :, phase :: self.phases] = one[:, ::-1] if self.transposed else one
        return matrix[..., : self.dealt_kernel]


def dealt(filters: Array, down: AxisTiles, right: AxisTiles) -> Array:
    """(groups, outputs, inputs, D, H, W), with the runs of both axes before the inputs."""
    if down.runs * right.runs == 1:
        return filters
    missing = [(0, -along.axis.kernel % along.runs) for along in (down, right)]
    groups, outputs, _, depth = filters.shape[:4]
    split = np.pad(filters, [(0, 0)] * 4 + missing).reshape(
        *filters.shape[:4], down.taps, down.runs, right.taps, right.runs
    )
    shape = groups, outputs, -1, depth, down.taps, right.taps
    return split.transpose(0, 1, 5, 7, 2, 3, 4, 6).reshape(shape)


@np.errstate(all="ignore")
def transform_weights(down: AxisTiles, right: AxisTiles, taps: Array) -> Array:
    """Transform taps of (H, W, others) into (phases × points, others)."""
    phases = []
    for p, rows in enumerate(down.weights_matrix()):
        for q, columns in enumerate(right.weights_matrix()):
            own = slice(p, None, down.phases), slice(q, None, right.phases)
            both = np.kron(rows[:, own[0]], columns[:, own[1]]).astype(taps.dtype)
            phases.append(both @ taps[own].reshape(both.shape[1], -1))
    return np.concatenate(phases) if phases[1:] else phases[0]
