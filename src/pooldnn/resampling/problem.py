"""A resampling as the strategies see it: images of three spatial axes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import Type, Value
from pooldnn.core.descriptor import tensors_of
from pooldnn.kernel.real import RealProblem, RealTensors, block_of, blocked_strides
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Place, View
from pooldnn.resampling.desc import Algorithm, ResamplingDesc, only_copies
from pooldnn.resampling.taps import TABLE_OUTPUTS, Sampling

CHANNELS, WIDTH = 1, 4  # of the axes of an image: blocks, channels, depth, height, width


@dataclass(frozen=True)
class Problem(RealProblem):
    channels: int
    axes: tuple[Sampling, ...]
    is_linear: bool
    only_copies: bool

    @classmethod
    def of(cls, desc: ResamplingDesc, isa: Isa) -> Problem:
        missing, views = 3 - len(desc.output_size), []
        for name, md in tensors_of(desc).items():
            batch, channel, *spatial, blocks = blocked_strides(md, block_of(desc))
            strides = blocks, channel, *(0,) * missing, *spatial
            views.append(View(name, md.dtype, strides, (RunTime(batch),)))
        is_linear = desc.alg == Algorithm.linear
        return cls.with_views(
            desc,
            isa=isa,
            planes=(RunTime(desc.src.dims[0]),),
            views=tuple(views),
            channels=desc.src.dims[1],
            axes=tuple(Sampling.of(desc, axis) for axis in range(-missing, 3 - missing)),
            is_linear=is_linear,
            only_copies=only_copies(desc),
        )

    @property
    def label(self) -> str:
        return f"resample_{'linear' if self.is_linear else 'nearest'}_{self.views[0].dtype}"

    @property
    def columns(self) -> Split:
        """A row of outputs, in the parts that one table serves."""
        return Split(self.axes[2].out, TABLE_OUTPUTS)

    @property
    def pixels(self) -> int:
        return math.prod(axis.out for axis in self.axes)

    @property
    def element(self) -> Type:
        """The type that `read` gives."""
        return self.views[0].element if self.only_copies else self.real

    def read(self, tensors: RealTensors, strip: Strip, address: Value) -> Value:
        return (tensors.load_stored if self.only_copies else tensors.load)(strip, address)

    def write(self, tensors: RealTensors, strip: Strip, place: Place, x: Value) -> None:
        (tensors.dst.store_stored if self.only_copies else tensors.dst.store)(strip, place, x)
