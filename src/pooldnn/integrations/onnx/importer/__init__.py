"""ONNX's operators as ops of a program: a few lines each, in one table for each family."""

from pooldnn.integrations.onnx.importer import (
    arithmetic,
    layers,
    logic,
    movement,
    quantized,
    statistics,
)

IMPORTERS = {
    **arithmetic.IMPORTERS,
    **layers.IMPORTERS,
    **logic.IMPORTERS,
    **movement.IMPORTERS,
    **quantized.IMPORTERS,
    **statistics.IMPORTERS,
}
