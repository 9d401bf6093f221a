"""A node that runs on its own, as a function of values by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pooldnn.core.errors import Error, InvalidArguments, OutOfMemory, Unimplemented, message_of
from pooldnn.graph.ir.values import Value
from pooldnn.integrations.onnx.inputs import as_tensor

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.model import Node

Values = Mapping[str, Any]
Runner = Callable[[Values], dict[str, Any]]  # some nodes, from what they read to what they make


def plain(constant: Any) -> Any:
    """A constant as the evaluator takes it. One that is quantized, or came of sizes, is a value."""
    return constant.constant if isinstance(constant, Value) else constant


def inputs_among(names: Sequence[str], values: Values) -> list[Any]:
    return [plain(values[name]) if name else None for name in names]


@contextmanager
def blaming_node(node: object) -> Iterator[None]:
    """Make any error ours, and say which node it is about."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{node}: {error}") from None
    except MemoryError as error:
        raise OutOfMemory(f"{node}: {error}") from None
    except Exception as error:  # the evaluator raises anything, and hides the cause
        kind = Unimplemented if isinstance(error, NotImplementedError) else InvalidArguments
        raise kind(f"{node}: {message_of(error.__cause__ or error)}") from error


def runner_of(node: Node, compute: Callable[..., Sequence[Any]]) -> Runner:
    """The runner of a node. `compute` takes all the values, and then the node's inputs."""
    return partial(_run, str(node), (node.inputs, node.outputs), compute)


def _run(
    label: str,
    names: tuple[Sequence[str], Sequence[str]],
    compute: Callable[..., Sequence[Any]],
    values: Values,
) -> dict[str, Any]:
    inputs, outputs = names
    with blaming_node(label), np.errstate(all="ignore"):
        results = compute(values, *inputs_among(inputs, values))
        if any(outputs[len(results) :]):
            raise InvalidArguments(f"it names {len(outputs)} outputs, and gives {len(results)}")
    return {name: as_tensor(y) for name, y in zip(outputs, results, strict=False) if name}
