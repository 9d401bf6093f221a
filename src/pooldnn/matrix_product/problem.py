"""A matrix product as the strategies see it: planes, each of one left and one right matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import Type
from pooldnn.codegen.vectors import WIDEST_SPAN
from pooldnn.core.blocks import Blocks
from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.dtypes import DType
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.symbols import same, typical
from pooldnn.kernel.sizes import RunTime, fixed_up_to
from pooldnn.kernel.view import Dim, View, moving_strides, nested
from pooldnn.matrix_product.desc import BlockMatMulDesc, MatMulDesc, is_packed

_LONGEST_FIXED_SIDE = 32  # of a matrix whose kernel is worth compiling for its size alone


@dataclass(frozen=True)
class Problem:
    """Planes of matrices, as views of two axes. Batches that share the right one count as rows."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # src, dst, the operands, the weights
    rows: int
    columns: int
    depth: int  # the products of one sum
    stage: OutputStage
    is_packed: bool
    blocks: Blocks | None  # in which packed weights came
    in_bytes: bool  # its inputs may be rounded to them
    is_swapped: bool = False  # it is the transposed product, with the weights on the left

    @classmethod
    def of(cls, desc: MatMulDesc, isa: Isa) -> Problem:
        tensors = tensors_of(desc) | {"weights": desc.weights}
        (*batch, rows, columns), depth = desc.dst_desc.dims, desc.src.dims[-1]
        *outer, down, across = zip(*map(moving_strides, tensors.values()), strict=True)
        dims = [*map(Dim, batch, outer), Dim(rows, (*down[:-1], 0))]
        sharing = nested((dim for dim in dims if same(dim.strides[-1], 0)), 1, 1)
        longest = max(sharing[::-1], key=lambda dim: typical(dim.extent))
        planes = nested((dim for dim in dims if not same(dim.strides[-1], 0)), 1, 0)
        planes += [dim for dim in sharing if dim is not longest]
        strides = [*zip((*longest.strides[:-1], down[-1]), across, strict=True)]
        strides[-1] = (0, 0) if is_packed(desc) else strides[-1]
        views = (
            View(
                name,
                md.dtype,
                tuple(fixed_up_to(WIDEST_SPAN, stride) for stride in strides[i]),
                tuple(fixed_up_to(0, dim.strides[i]) for dim in planes),
            )
            for i, (name, md) in enumerate(tensors.items())
        )
        return cls(
            isa=isa,
            planes=tuple(RunTime(dim.extent) for dim in planes),
            views=tuple(views),
            rows=fixed_up_to(_LONGEST_FIXED_SIDE if planes else 1, longest.extent),
            columns=fixed_up_to(_LONGEST_FIXED_SIDE, columns),
            depth=fixed_up_to(_LONGEST_FIXED_SIDE, depth),
            stage=stage_of(desc),
            is_packed=is_packed(desc),
            blocks=desc.blocks if isinstance(desc, BlockMatMulDesc) else None,
            in_bytes=isinstance(desc, BlockMatMulDesc) and desc.in_bytes,
        )

    @property
    def label(self) -> str:
        return f"matmul_{self.views[0].dtype}"

    @property
    def real(self) -> Type:
        return storage(self.stage.real)

    @property
    def narrow(self) -> DType | None:
        """The 16-bit float that packed weights stay in, where widening it is cheap."""
        dtype, is_single = self.right.dtype, self.stage.real == DType.f32
        is_cheap = dtype == DType.bf16 or (dtype == DType.f16 and self.isa.converts_f16)
        return dtype if self.is_packed and is_single and is_cheap else None

    @property
    def sides(self) -> tuple[int, int]:
        """The numbers of the left and the right matrix among the tensors."""
        return (-1, 0) if self.is_swapped else (0, -1)

    @property
    def left(self) -> View:
        return self.views[self.sides[0]]

    @property
    def right(self) -> View:
        return self.views[self.sides[1]]

    @property
    def orientations(self) -> list[Problem]:
        """Itself and, unless its weights are packed, the same with every matrix transposed."""
        views = tuple(view.transposed for view in self.views)
        swapped = replace(self, views=views, rows=self.columns, columns=self.rows, is_swapped=True)
        return [self] if self.is_packed else [self, swapped]

    def is_readable(self, view: View, axis: int, extent: int) -> bool:
        """Whether it holds runs of the numbers that are summed, along that axis of this extent."""
        return view.dtype == self.stage.real and (same(view.strides[axis], 1) or same(extent, 1))
