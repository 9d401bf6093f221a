"""ONNX's operators as ops of a program: a few lines each, in one table for each family."""

from pooldnn.integrations.onnx.importer import (
    arithmetic,
    attention,
    blocks,
    fused,
    indexing,
    integers,
    layers,
    logic,
    movement,
    quantized,
    statistics,
)

IMPORTERS = {
    **arithmetic.IMPORTERS,
    **attention.IMPORTERS,
    **blocks.IMPORTERS,
    **fused.IMPORTERS,
    **indexing.IMPORTERS,
    **integers.IMPORTERS,
    **layers.IMPORTERS,
    **logic.IMPORTERS,
    **movement.IMPORTERS,
    **quantized.IMPORTERS,
    **statistics.IMPORTERS,
}
