"""A model's message, and its tensors as arrays. Large ones stay where they lie in its bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

from google.protobuf.message import DecodeError, EncodeError
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, printable, quoted
from pooldnn.core.mapped import let_go
from pooldnn.integrations.onnx.files import ModelFiles, Piece

_OWN_FILE = "\0"  # as a tensor's location; no file has that name
_LEAST_LEFT = 1 << 12  # bytes
_VARINT, _WITH_LENGTH, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's kinds of field


def serialized(message: object) -> bytes | None:
    """None for what is no model, or is too large or too deep for protobuf to write."""
    with suppress(EncodeError, ValueError):
        return message.SerializeToString() if isinstance(message, ModelProto) else None
    return None


def message_of_files(files: ModelFiles) -> ModelProto:
    """Its large initializers are external, in its own file: parsing would copy each twice."""
    model, whole = ModelProto(), files.main.data
    data, left = whole.data, list[tuple[TensorProto, int, int]]()
    try:
        for graph in _merged_but(model, ModelProto.GRAPH_FIELD_NUMBER, data, 0, len(data)):
            for span in _merged_but(model.graph, GraphProto.INITIALIZER_FIELD_NUMBER, data, *graph):
                tensor = model.graph.initializer.add()
                raw = list(_merged_but(tensor, TensorProto.RAW_DATA_FIELD_NUMBER, data, *span))
                left += [(tensor, *each) for each in raw[-1:]]
                let_go([whole[: span[1]][-2 * (span[1] - span[0]) :]])
    except (DecodeError, IndexError):
        complaint = "not an ONNX model, or damaged or cut short"
        raise InvalidArguments(f"{files.subject} {complaint}") from None
    counts = Counter(each.name for each in model.graph.initializer)
    for tensor, start, end in left:
        if counts[tensor.name] > 1 or uses_external_data(tensor):
            tensor.raw_data = bytes(data[start:end])
            continue
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in zip(Piece._fields, (_OWN_FILE, start, end - start), strict=True):
            tensor.external_data.add(key=key, value=str(value))
    let_go([whole])
    return model


def _merged_but(
    message: Any, number: int, data: memoryview, start: int, end: int
) -> Iterator[tuple[int, int]]:
    """Parse these bytes into the message, but for its large fields of that number: yield those."""
    place = start
    while place < end:
        field, (tag, place) = place, _varint(data, place)
        if tag & 7 in _FIXED_BYTES:
            place += _FIXED_BYTES[tag & 7]
            continue
        length, place = _varint(data, place)
        if tag & 7 == _VARINT:
            continue
        place += length
        if tag & 7 != _WITH_LENGTH or place > end:
            raise DecodeError
        if tag >> 3 == number and length >= _LEAST_LEFT:
            message.MergeFromString(data[start:field])
            yield place - length, (start := place)
    message.MergeFromString(data[start:end])


def _varint(data: memoryview, place: int) -> tuple[int, int]:
    """The number there, and the place after it."""
    number = 0
    for count in range(10):
        number |= (data[place + count] & 127) << 7 * count
        if data[place + count] < 128:
            return number, place + count + 1
    raise DecodeError


def array_of(name: str, tensor: TensorProto, files: ModelFiles | None = None) -> Array:
    """The tensor's values, from the message or from a piece that was fetched."""
    with _reading(name, tensor):
        if not uses_external_data(tensor):
            return numpy_helper.to_array(tensor)
        piece = _piece(tensor, files)
        assert files
        is_own = piece.location == _OWN_FILE
        data = files.main.data[piece.offset :][: piece.length] if is_own else files.bytes_of(piece)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        is_whole = dtype.isbuiltin == 1 or dtype.itemsize > 1  # the others may be packed
        if is_whole and data.size == prod(tensor.dims) * dtype.itemsize:
            return data.view(dtype).reshape(tensor.dims)
        inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
        let_go([data])
        return numpy_helper.to_array(inline)


def fetch(tensors: list[tuple[str, TensorProto]], files: ModelFiles | None) -> None:
    """Read the external ones among these named tensors from their files, all at once."""
    pieces = []
    for name, tensor in tensors:
        if uses_external_data(tensor):
            with _reading(name, tensor):
                if (piece := _piece(tensor, files)).location != _OWN_FILE and files:
                    files.check(piece)
                    pieces.append(piece)
    try:
        if files:
            files.fetch(pieces)
    except (OSError, ValueError) as error:
        raise InvalidArguments(printable(f"cannot read the model's weights: {error}")) from None


def _place(tensor: TensorProto) -> Mapping[str, str]:
    return {"location": ""} | {each.key: each.value for each in tensor.external_data}


def _piece(tensor: TensorProto, files: ModelFiles | None) -> Piece:
    place, dtype = _place(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if not (files and (files.has_folder or place["location"] == _OWN_FILE)):
        raise ValueError("it is not loaded: give the model's path, or load it")
    most = prod(tensor.dims) * dtype.itemsize  # types of under a byte are packed into fewer
    if not 0 <= (length := int(place.get("length", 0)) or most) <= most:
        raise ValueError(f"its length is {length} bytes, and its shape holds {most}")
    return Piece(place["location"], int(place.get("offset", 0)), length)


@contextmanager
def _reading(name: str, tensor: TensorProto) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, OverflowError) as error:
        subject, location = f"the tensor {quoted(name)}", _place(tensor)["location"]
        if uses_external_data(tensor) and location != _OWN_FILE:
            subject += f" in the file {quoted(location)}"
        reason = printable(str(getattr(error, "strerror", error)))
        raise InvalidArguments(f"cannot read {subject}: {reason}") from None
