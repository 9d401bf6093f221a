"""The inputs that a command gives a model: the user's, or made-up ones."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pooldnn.cli.numbers import parse_shapes
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid, quoted
from pooldnn.graph.options import MEMORY_LIMIT

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.inputs import Form, Input
    from pooldnn.integrations.onnx.model import Model


def opened(
    path: Path, shapes: Sequence[str], given: Sequence[str] = ()
) -> tuple[Model, list[Array]]:
    """The model at fixed sizes, and its inputs, from the texts of `--shape` and `--input`."""
    from pooldnn.integrations.onnx import inputs, model, whole

    source = model.read(path, MEMORY_LIMIT)
    declared = {each.name: each for each in whole.tensor_inputs(source)}
    texts = {name: text for name, _, text in (each.partition("=") for each in given)}
    inputs.require_known(texts, declared)
    arrays = {name: _parsed(declared[name], text) for name, text in texts.items()}
    own = {name: x.shape for name, x in arrays.items() if texts[name].lower().endswith(".npy")}
    usual = [name for name, each in declared.items() if not each.form or len(declared) == 1]
    named = {text.rpartition("=")[0] for text in shapes} | own.keys()
    wanted = parse_shapes(shapes, list(declared), [name for name in usual if name not in named])
    source = source.with_shapes(own | wanted)
    return source, [_filled(source.inputs[name], arrays.get(name)) for name in declared]


def _parsed(declared: Input, text: str) -> Array:
    try:
        if text.lower().endswith(".npy"):
            return np.asarray(np.load(text).astype(declared.dtype, casting="same_kind"))
        items = text.lower().replace("true", "1").replace("false", "0").split(",")
        numbers = np.array(items, float if declared.dtype == bool else declared.dtype)
        return numbers.astype(declared.dtype)
    except (OSError, ValueError, TypeError, OverflowError, EOFError, AttributeError) as error:
        reason = f"must be NAME=NUMBERS or NAME=FILE.npy, of {declared.dtype}: {error}"
        raise invalid("--input", f"{declared.name}={text}", reason) from None


def _filled(declared: Input, given: Array | None) -> Array:
    if not (form := declared.form):
        lack = "no shape" if declared.dims is None else f"open sizes {declared.dims}"
        raise InvalidArguments(f"the input {quoted(declared.name)} has {lack}: give --shape")
    if given is None:
        return np.ones(*form) if "mask" in declared.name.lower() else _sample(form)
    if given.size not in (1, np.prod(form.shape)):
        raise invalid("--input", declared.name, f"has {given.size} numbers for {form.shape}")
    return np.resize(given, form.shape)


def _sample(form: Form) -> Array:
    """A made-up input: random floats, or else zeros, since integers are often indices."""
    if "float" not in form.dtype.name:  # bfloat16 is of no kind that NumPy knows
        return np.zeros(*form)
    return np.asarray(np.random.default_rng(0).standard_normal(form.shape, np.float32), form.dtype)
