"""The ops that read tensors of any strides: products, attention, gathering and recurrences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pooldnn.core.attributes import Attributes
from pooldnn.core.blocks import Blocks
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.dot_attention.desc import PatternDesc, Zeroed
from pooldnn.graph.ir.kernels import Windowed
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.indexing.desc import GatherDesc
from pooldnn.matrix_product.desc import BlockMatMulDesc, MatMulDesc
from pooldnn.recurrent.desc import RnnDesc
from pooldnn.recurrent.weights import plain_weights


@dataclass(frozen=True, kw_only=True)
class OfSeveral(Windowed):
    """An op that reads several tensors where they lie, as they are stored."""

    takes_any_strides = True

    @property
    def takes_bytes(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class MatMul(OfSeveral):
    """The product of its first input and its last. One by a constant matrix is a `Layer`."""

    descriptor, other_tensors, multiplies = MatMulDesc, ("weights",), True


@dataclass(frozen=True, kw_only=True)
class BlockProduct(OfSeveral):
    """The product by a `Blocked` matrix. The last inputs are its integers and its numbers."""

    descriptor, weight_count, multiplies = BlockMatMulDesc, 2, True

    matrix: Shape
    blocks: Blocks
    in_bytes: bool = False

    def described(
        self, src: MemoryDesc, dst: MemoryDesc | None, attr: Attributes, *_: MemoryDesc
    ) -> Descriptor:
        weights = MemoryDesc((1,) * (len(src.dims) - 2) + self.matrix, DType.f32, "any")
        own = {"blocks": self.blocks, "in_bytes": self.in_bytes}
        return BlockMatMulDesc(src=src, weights=weights, dst=dst, attr=attr, **own)


@dataclass(frozen=True, kw_only=True)
class Attention(OfSeveral):
    """Attention, with `PatternDesc`'s fields. The queries come first, keys and values last."""

    descriptor, other_tensors, multiplies = PatternDesc, ("key", "value"), True

    scale: float | None = None
    causal: bool = False
    past: int = 0
    zeroed: Zeroed = Zeroed.masked


@dataclass(frozen=True, kw_only=True)
class Gather(OfSeveral):
    """`np.take_along_axis` of its two inputs. An index out of range stops the run."""

    descriptor, other_tensors, can_fault = GatherDesc, ("indices",), True

    axis: int
    complaint: str | None = None

    @property
    def takes_formula(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Recurrence(OfSeveral):
    """A recurrent layer, with `RnnDesc`'s fields. First states, lengths and weights come last."""

    descriptor, other_tensors, weight_count = RnnDesc, ("states", "lengths"), 2
    multiplies = True

    cell: str
    direction: str = "forward"
    activations: tuple[tuple[str, float, float], ...] | None = None
    clip: float | None = None
    peepholes: bool = False
    input_forget: bool = False
    linear_before_reset: bool = False

    def _check(self, desc: Any, *parameters: Value) -> None:
        plain_weights(desc, *(each.constant for each in parameters))
