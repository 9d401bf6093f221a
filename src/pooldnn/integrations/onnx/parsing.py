"""Between a model's bytes and its message. Large tensors stay where they lie in the bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError, EncodeError
from onnx import GraphProto, ModelProto, TensorProto
from onnx.external_data_helper import uses_external_data

from pooldnn.core.errors import InvalidArguments
from pooldnn.core.mapped import let_go
from pooldnn.integrations.onnx.files import ModelFiles, Piece

OWN_FILE = "\0"  # as a tensor's location; no file has that name
_LEAST_LEFT = 1 << 12  # bytes of a field that is left where it lies
_VARINT, _WITH_LENGTH, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's kinds of field


def serialized(message: object) -> bytes | None:
    """A model's bytes, or None if it is no model, or too large or too deep for protobuf."""
    with suppress(EncodeError, ValueError):
        return message.SerializeToString() if isinstance(message, ModelProto) else None
    return None


def parsed(files: ModelFiles) -> ModelProto:
    """The model's message. Large initializers point into its bytes, which saves two copies."""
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
        for key, value in zip(Piece._fields, (OWN_FILE, start, end - start), strict=True):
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
