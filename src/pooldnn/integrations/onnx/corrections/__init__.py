"""What stands between a node and ONNX's evaluator, where that would give a wrong result."""

from pooldnn.integrations.onnx.corrections import (
    arithmetic,
    classical,
    movement,
    quantization,
    recurrent,
    text,
)

CORRECTIONS = arithmetic.CORRECTIONS | movement.CORRECTIONS | quantization.CORRECTIONS
CORRECTIONS |= recurrent.CORRECTIONS | text.CORRECTIONS | classical.CORRECTIONS
