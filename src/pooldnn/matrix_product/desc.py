"""The matrix product problem."""

from __future__ import annotations

import math
from typing import Any

from pydantic import InstanceOf

from pooldnn.core.blocks import Blocks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.matrices import MatricesDesc, batch_of, float_matrices
from pooldnn.core.memory_desc import MemoryDesc


class MatMulDesc(MatricesDesc):
    """`src @ weights`, of dims (*batch, M, K) and (*batch, K, N). A batch axis of 1 repeats.

    With the tag `any`, weights are one matrix that `pack_weights` prepares, with a bias.
    """

    _positional = "src", "weights"

    weights: MemoryDesc

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        src = given["src"] = float_matrices("src", given["src"])
        weights = float_matrices("weights", given["weights"], like=src, may_be_any=True)
        if src.dims[-1] != weights.dims[-2]:
            raise InvalidArguments(f"the dims {src.dims} and {weights.dims} do not multiply")
        if weights.tag == "any" and math.prod(weights.dims[:-2]) != 1:
            raise invalid("weights", weights, "only one matrix can be packed")
        return given | {"weights": weights}

    @cached_property
    def _dst_dims(self) -> tuple[int, ...]:
        batch = batch_of({"src": self.src.dims[:-2], "weights": self.weights.dims[:-2]})
        return *batch, self.src.dims[-2], self.weights.dims[-1]

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return {} if is_packed(self) else {"weights": self.weights}

    @property
    def _factor_dtypes(self) -> tuple[DType, ...]:
        return self.src.dtype, self.weights.dtype


class BlockMatMulDesc(MatMulDesc):
    """A network's product by f32 weights that came in blocks, and are packed as they are.

    They are packed from (columns, blocks, a block's bytes), with their numbers for a bias.
    """

    _is_internal = True

    blocks: InstanceOf[Blocks]
    in_bytes: bool = False  # the inputs may be rounded to them, block by block


def is_packed(desc: MatMulDesc) -> bool:
    return desc.weights.tag == "any"
