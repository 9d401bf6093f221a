"""Where a model comes from: a file, its bytes or a message, and the files of its weights."""

from __future__ import annotations

import os
from math import prod
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid, quoted
from pooldnn.graph.report import printable

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def opened(source: Source) -> tuple[ModelProto, Folder]:
    """The model's message, and where its external tensors are."""
    if isinstance(source, ModelProto):
        return source, Folder(None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _parsed(bytes(source), "the bytes are"), Folder(None)
    if not isinstance(source, str | os.PathLike):
        raise invalid("model", source, "must be a path, a file's bytes or a ModelProto")
    path = Path(os.fsdecode(source))
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InvalidArguments(printable(f"{path}: {getattr(error, 'strerror', error)}")) from None
    return _parsed(data, f"{printable(str(path))} is"), Folder(path)


def _parsed(data: bytes, subject: str) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise InvalidArguments(f"{subject} not an ONNX model, or damaged or cut short") from None
    return model


class Folder:
    """The reader of a model's tensors, which keeps to the model's folder.

    A model that is a link has two: in Hugging Face's cache, `snapshots/abc/model.onnx` and its
    weights are both links into `blobs/`. ONNX's own reader refuses every link.
    """

    def __init__(self, model: Path | None) -> None:
        self._roots = [model.parent.resolve(), model.resolve().parent] if model else []
        self._files: dict[str, Path] = {}

    def array(self, name: str, tensor: TensorProto) -> Array:
        """The tensor's values, from the message or from a file."""
        subject = f"the tensor {quoted(name)}"
        try:
            if not uses_external_data(tensor):
                return numpy_helper.to_array(tensor)
            place = {each.key: each.value for each in tensor.external_data}
            subject += f" in the file {quoted(place.get('location', ''))}"
            if self._roots:
                return self._external(tensor, place)
        except (OSError, ValueError, TypeError, KeyError, RuntimeError, OverflowError) as error:
            reason = printable(str(getattr(error, "strerror", error)))
            raise InvalidArguments(f"cannot read {subject}: {reason}") from None
        raise InvalidArguments(f"{subject} is not loaded: give the model's path, or load it")

    def _external(self, tensor: TensorProto, place: dict[str, str]) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        most = prod(tensor.dims) * dtype.itemsize  # types of under a byte are packed into fewer
        length = int(place.get("length", 0)) or most
        if not 0 <= length <= most:
            raise ValueError(f"its length is {length} bytes, and its shape holds {most}")
        with self._file(place.get("location", "")).open("rb") as file:
            file.seek(int(place.get("offset", 0)))
            data = file.read(length)
        if dtype.isbuiltin == 1 and len(data) == most:  # a message would copy the bytes twice
            return np.frombuffer(data, dtype).reshape(tensor.dims)
        inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        return numpy_helper.to_array(inline)

    def _file(self, location: str) -> Path:
        if location not in self._files:
            if Path(location).anchor:
                raise ValueError("its path must be relative to the model's folder")
            beside, beside_target = (root / location for root in self._roots)
            file = (beside if os.path.lexists(beside) else beside_target).resolve()
            if not any(map(file.is_relative_to, self._roots)):
                raise ValueError("it lies outside the model's folder")
            if not file.is_file():
                raise ValueError("it is missing, or is not a plain file")
            self._files[location] = file
        return self._files[location]
