"""The operators on strings."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.integrations.onnx.attributes import chosen
from pooldnn.integrations.onnx.corrections.operation import Correction, Operation, Outputs
from pooldnn.integrations.onnx.declarations import numpy_dtype

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _spelt(number: Any) -> str:
    """A number as ONNX Runtime writes it, where Python writes `1.0`, `True` and `nan`."""
    if isinstance(number, int):
        return f"{number:d}"
    if math.isfinite(number):
        return f"{number:.8g}"
    return "NaN" if math.isnan(number) else str(number).upper()


def _cast(op: Operation, x: Array, *like: Array) -> Outputs:
    target = like[0].dtype if like else numpy_dtype(op.attributes["to"])
    if target.kind == "O" and x.dtype.kind != "O":
        return (np.array([_spelt(each) for each in x.ravel().tolist()], object).reshape(x.shape),)
    if target.kind == "b" and x.dtype.kind == "O":  # to NumPy, "0" is true
        x = x.astype(np.float64)
    return op.uncorrected(x, *like)


def _normalize(op: Operation, x: Array) -> Outputs:
    """StringNormalizer. ONNX's own strips accents, drops inner words, and sets the locale."""
    recased = _CASES[chosen(op.attributes, "case_change_action", _CASES)]
    if x.shape not in ((x.size,), (1, x.size)):
        raise invalid("shape", x.shape, "must be one row")
    compared: Callable[[str], str] = str if op.get("is_case_sensitive", 0) else str.lower
    stopwords = {compared(each.decode()) for each in op.get("stopwords", ())}
    kept = [recased(each) for each in x.flat if compared(each) not in stopwords]
    return (np.array(kept or [""], object, ndmin=x.ndim),)


def _split(op: Operation, x: Array) -> Outputs:
    """StringSplit without the white space that Python leaves at the end of the last part."""
    stripped = np.vectorize(str.strip, [object])
    return op.uncorrected(x if op.get("delimiter", "") else np.asarray(stripped(x)))


def _match(op: Operation, x: Array) -> Outputs:
    if re.search(r"(?i)\\[bdsw]", op.get("pattern", "")) and not all(map(str.isascii, x.flat)):
        raise Unimplemented("ONNX's evaluator takes classes of ASCII to hold other characters too")
    return op.uncorrected(x)


CORRECTIONS: dict[str, Correction] = {
    "Cast": _cast,
    "CastLike": _cast,
    "RegexFullMatch": _match,
    "StringNormalizer": _normalize,
    "StringSplit": _split,
}
