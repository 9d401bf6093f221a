"""ONNX's operators as ops of a program: a few lines each, in one table for each family."""

from pooldnn.integrations.onnx.importer import (
    arithmetic,
    attention,
    fused,
    indexing,
    layers,
    logic,
    movement,
    quantized,
    statistics,
)

IMPORTERS = {
    **arithmetic.IMPORTERS,
    **attention.IMPORTERS,
    **fused.IMPORTERS,
    **indexing.IMPORTERS,
    **layers.IMPORTERS,
    **logic.IMPORTERS,
    **movement.IMPORTERS,
    **quantized.IMPORTERS,
    **statistics.IMPORTERS,
}
