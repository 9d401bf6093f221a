"""What is public stays. After adding to it, run this file to rewrite the pinned list."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
from functools import cached_property  # noqa: TID251 - only to recognise them
from pathlib import Path

import pydantic
import pytest
import typer

from pooldnn.cli.shell import app

PINNED = Path(__file__).parent / "data" / "public_api.txt"
MODULES = [
    "",
    ".post_op",
    ".cli",
    ".compat",
    ".compat.arm",
    ".compat.libxsmm",
    ".compat.nnacl",
    ".compat.npu",
    ".compat.onnxruntime",
    ".integrations.dask",
    ".integrations.onnx",
    ".integrations.torch",
    ".integrations.xarray",
    ".ndimage",
]
# Users hold these, but never name or build them. Where members are listed, only those are promised.
RETURNED = {
    "runtime.primitive:BoundPrimitive": "",
    "runtime.dispatch:Candidate": "",
    "core.attributes:PostOp": "",
    "runtime.engine:Timing": "",
    "graph.network:StepTiming": "",
    "graph.ports:TensorInfo": "",
    "graph.ir.values:Value": "shape dtype desc",
    "integrations.onnx.backend:Prepared": "",
    "integrations.onnx.open_network:OpenNetwork": "__call__ bind explain input_names memory_bytes"
    " inputs metadata output_names outputs profile",
    "integrations.xarray:Accessor": "",
    "integrations.xarray:Windows": "",
}


def literal(value):
    if isinstance(value, enum.Enum):
        value = value.value
    return repr(value) if isinstance(value, int | float | str | tuple | None) else "..."


class Verbatim(str):
    __repr__ = str.__str__


def signature(function):
    """Without annotations, which may be refined."""
    plain = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is not parameter.empty:
            default = Verbatim(literal(default))
        plain.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(plain))


def returned():
    return {pkgutil.resolve_name(f"pooldnn.{path}"): some for path, some in RETURNED.items()}


def is_promised(cls, name):
    some = returned().get(cls)
    return not some or name in some.split()


def members(cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("pooldnn")]
    found = {name: member for base in ours for name, member in vars(base).items()}
    kinds = property, cached_property, classmethod, staticmethod, type(members)
    return {
        name: getattr(cls, name)
        for name, member in sorted(found.items())
        if isinstance(member, kinds)
        and is_promised(cls, name)
        and (name == "__call__" or not name.startswith(("_", "model_")))
    }


def public_objects():
    for suffix in MODULES:
        module = importlib.import_module(f"pooldnn{suffix}")
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    yield from ((cls.__name__, cls) for cls in returned())


def everything():
    for name, value in public_objects():
        yield name, value
        if isinstance(value, type):
            yield from ((f"{name}.{inner}", member) for inner, member in members(value).items())


def describe(value):
    if isinstance(value, enum.EnumType):
        return ": " + ", ".join(f"{name}={literal(x)}" for name, x in value.__members__.items())
    if isinstance(value, type) and issubclass(value, pydantic.BaseModel):
        return ": " + ", ".join(
            (field.alias or name) + ("" if field.is_required() else f"={literal(field.default)}")
            for name, field in value.model_fields.items()
        )
    if isinstance(value, type) and issubclass(value, Exception):
        return ": " + ", ".join(base.__name__ for base in value.__bases__)
    if isinstance(value, type):
        is_ours = dataclasses.is_dataclass(value) or value.__init__.__class__ is type(describe)
        built_by_users = is_ours and value not in returned() and not hasattr(value, "_is_protocol")
        fields = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", ())
        fields = [name for name in fields if is_promised(value, name)]
        return signature(value) if built_by_users else f": {', '.join(fields)}" * bool(fields)
    if inspect.isroutine(value) and not isinstance(value, cached_property):
        return signature(value)
    return f" = {value}" if isinstance(value, int) else ""


def command_line():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        for each in command.params:
            default = "" if each.required else f" = {literal(each.default)}"
            yield " ".join(["$ pooldnn", *name.split(), "/".join(each.opts) + default])


def listing():
    return [name + describe(value) for name, value in everything()] + list(command_line())


@pytest.fixture(autouse=True)
def extras():
    for name in "dask", "onnx", "torch", "xarray":
        pytest.importorskip(name)


def test_names_and_signatures_are_as_pinned():
    pinned, now = set(PINNED.read_text().splitlines()), set(listing())
    assert not pinned - now, "these are promised, and have changed or gone"
    assert not now - pinned, "these are new: make them private, or pin them"


def test_a_model_with_open_sizes_has_all_of_a_networks_members():
    def of(prefix):
        return {line.removeprefix(prefix) for line in listing() if line.startswith(prefix)}

    assert of("OpenNetwork.") == of("pooldnn.Network.") != set()


def test_every_public_name_has_a_docstring():
    def is_documented(value):
        if getattr(value, "__module__", "").startswith("onnx"):  # inherited from its Backend
            return True
        text = value.__doc__ if isinstance(value, type) else inspect.getdoc(value)
        return text and not text.startswith(f"{getattr(value, '__name__', '')}(")  # a generated one

    assert [name for name, value in everything() if not is_documented(value)] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
