"""Random operators. NumPy draws their numbers, from one generator for each node."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.graph.ir import recipes
from pooldnn.graph.operators import normalization
from pooldnn.integrations.onnx import in_numpy
from pooldnn.integrations.onnx.declarations import held_dtype
from pooldnn.integrations.onnx.importer.call import Call, Importer, InNumPy

_DRAWS = "it draws random numbers"


def _dtype(call: Call, default: DType) -> DType:
    return held_dtype(named) if (named := call.get("dtype", 0)) else default


def _drawn(draw: Callable[..., Array], call: Call) -> InNumPy:
    """A tensor that `draw` fills, of the input's shape or the attribute's."""
    if call.has(0):
        shape, dtype = call.data.shape, _dtype(call, call.data.dtype)
    else:
        shape = tuple(checks.integer("shape", n, 0) for n in call.required("shape"))
        dtype = _dtype(call, DType.f32)
    numbers = partial(draw, call.attributes, call.generator())

    def compute(extents: Array) -> list[Array]:
        return [numbers(extents.tolist(), np.float64 if dtype == DType.f64 else np.float32)]

    return InNumPy(_DRAWS, compute, [recipes.listed(shape, DType.s64)], [(shape, dtype)])


def _bernoulli(call: Call) -> InNumPy:
    rng, result = call.generator(), (call.x.shape, _dtype(call, call.x.dtype))
    return InNumPy(_DRAWS, lambda p: [rng.random(p.shape) < p], [call.x], [result])


def _multinomial(call: Call) -> InNumPy:
    rng, count = call.generator(), checks.integer("sample_size", call.get("sample_size", 1))
    if len(call.x.shape) != 2 or call.x.shape[1] == 0:
        raise InvalidArguments(f"the shape {call.x.shape} is not a batch of classes")

    def compute(chances: Array) -> list[Array]:
        totals = chances.astype(np.float64).cumsum(1)
        classes = [row.searchsorted(rng.random(count) * row[-1], "right") for row in totals]
        return [np.reshape(classes, (-1, count)).clip(0, totals.shape[1] - 1)]

    result = (call.x.shape[0], count), _dtype(call, DType.s32)
    return InNumPy(_DRAWS, compute, [normalization.softmax(call.graph, call.x, 1)], [result])


IMPORTERS: dict[str, Importer] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "RandomNormal": partial(_drawn, in_numpy.normal),
    "RandomNormalLike": partial(_drawn, in_numpy.normal),
    "RandomUniform": partial(_drawn, in_numpy.uniform),
    "RandomUniformLike": partial(_drawn, in_numpy.uniform),
}
