"""A model's tensors as arrays. External ones are views of the bytes of its files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod

from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, printable, quoted
from pooldnn.core.mapped import let_go
from pooldnn.integrations.onnx.files import ModelFiles, Piece
from pooldnn.integrations.onnx.parsing import OWN_FILE


def array_of(name: str, tensor: TensorProto, files: ModelFiles | None = None) -> Array:
    """The tensor's values, from the message or from a piece that was fetched."""
    with _reading(name, tensor):
        if not uses_external_data(tensor):
            return numpy_helper.to_array(tensor)
        piece = _piece(tensor, files)
        assert files
        is_own = piece.location == OWN_FILE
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
                if (piece := _piece(tensor, files)).location != OWN_FILE and files:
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
    if not (files and (files.has_folder or place["location"] == OWN_FILE)):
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
        if uses_external_data(tensor) and location != OWN_FILE:
            subject += f" in the file {quoted(location)}"
        reason = printable(str(getattr(error, "strerror", error)))
        raise InvalidArguments(f"cannot read {subject}: {reason}") from None
