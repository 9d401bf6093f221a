"""What a recurrence reads where its caller gives nothing."""

from __future__ import annotations

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.graph.operators import views


def zero_states(graph: Builder, shape: Shape, dtype: DType) -> Value:
    return views.filled(graph, shape, np.zeros((), dtype.numpy))


def whole_lengths(graph: Builder, batch: int) -> Value:
    """Longer than any sequence."""
    return views.filled(graph, (1, batch), np.array(DType.s32.bounds[1], np.int32))
