"""The operators of `ai.onnx.ml`, which take any numbers, a row at a time, and give f32."""

from __future__ import annotations

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.integrations.onnx.attributes import chosen
from pooldnn.integrations.onnx.corrections.operation import Correction, Operation, Outputs

_NORMS = {
    "MAX": lambda x: x.max(-1, keepdims=True),
    "L1": lambda x: np.abs(x).sum(-1, keepdims=True),
    "L2": lambda x: np.linalg.norm(x, axis=-1, keepdims=True),
}


def _reals(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float32)


def _on_rows(op: Operation, *inputs: Array) -> Outputs:
    *labels, scores = op.uncorrected(*(np.atleast_2d(_reals(x)) for x in inputs))
    return *labels, scores.astype(np.float32)


def _trees(op: Operation, x: Array) -> Outputs:
    routes_nan = "nodes_missing_value_tracks_true" in op.attributes
    if (not routes_nan or b"BRANCH_NEQ" in op.get("nodes_modes", ())) and np.isnan(x).any():
        raise Unimplemented("ONNX's evaluator is wrong about where NaN goes in these trees")
    return _on_rows(op, x)


def _normalizer(op: Operation, x: Array) -> Outputs:
    divisor = _NORMS[chosen(op.attributes, "norm", _NORMS)](x.astype(np.float64))
    return ((x / np.where(divisor == 0, 1, divisor)).astype(np.float32),)


def _one_hot(op: Operation, x: Array) -> Outputs:
    return op.uncorrected(x.astype(np.int64) if x.dtype.kind == "f" else x)


_OF_ROWS = "FeatureVectorizer LinearClassifier LinearRegressor SVMClassifier SVMRegressor"
_BY_NAME: dict[str, Correction] = {
    "Normalizer": _normalizer,
    "OneHotEncoder": _one_hot,
    "Scaler": lambda op, x: (op.uncorrected(_reals(x))[0].astype(np.float32),),
    "TreeEnsembleClassifier": _trees,
    "TreeEnsembleRegressor": _trees,
}
_BY_NAME |= dict.fromkeys(_OF_ROWS.split(), _on_rows)
CORRECTIONS = {f"ai.onnx.ml.{name}": correction for name, correction in _BY_NAME.items()}
