"""The base of all descriptors: frozen pydantic models whose errors are pooldnn's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError, model_validator

from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property, lock

FORMAT_VERSION = 3  # the newest
_LISTS = list, tuple
# A field that `_normalize` has checked. While a network is planned, it may hold open sizes.
Sizes = Annotated[tuple[int, ...], SkipValidation]

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass

    class _Metaclass(ModelMetaclass):
        """Under pydantic's own, a checker takes only the stored types, and so not `kernel=3`."""

else:
    _Metaclass = type(BaseModel)


def unnormalized(default: object) -> Any:
    """A field's default as users write it; `_normalize` gives it the stored type."""
    return default


@contextmanager
def _own_errors(model: str) -> Iterator[None]:
    try:
        with lock:  # pydantic-core sets itself up during the first validation
            yield
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, InvalidArguments):
            raise InvalidArguments(f"{field}: {cause}" if field else str(cause)) from None
        if first["type"] == "missing":
            raise InvalidArguments(f"{model} needs {field}") from None
        raise invalid(field or model, first["input"], first["msg"]) from None


def _require_text_keys(field: str, value: object) -> None:
    """pydantic passes a dict to `__init__` as keywords, before any validator sees it."""
    for item in value if isinstance(value, _LISTS) else (value,):
        if isinstance(item, dict) and not all(isinstance(key, str) for key in item):
            raise invalid(field, item, "field names must be text")


class _Fields(NamedTuple):
    """What each instance asks about its class. pydantic is slow to tell."""

    keywords: dict[str, str]  # by name
    required: list[str]
    following: list[str]  # those whose default is None


@cache
def _fields_of(kind: type[BaseModel]) -> _Fields:
    fields = kind.model_fields.items()
    return _Fields(
        {name: field.alias or name for name, field in fields},
        [name for name, field in fields if field.is_required()],
        [name for name, field in fields if field.default is None],
    )


class Model(BaseModel, metaclass=_Metaclass):
    """A frozen, hashable value. Subclasses turn what users write into fields in `_normalize`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        ser_json_inf_nan="strings",
        defer_build=True,
        ignored_types=(cached_property,),
    )

    _positional: ClassVar[tuple[str, ...]] = ()  # the fields that need no keyword, in order

    def __init__(self, /, *positional: Any, **fields: Any) -> None:
        if extra := positional[len(self._positional) :]:
            raise invalid(type(self).__name__, extra, "takes these by keyword")
        for name, value in zip(self._positional, positional, strict=False):
            if name in fields:
                raise invalid(name, fields[name], "is also given by position")
            fields[name] = value
        with _own_errors(type(self).__name__):
            super().__init__(**fields)
        # A default that follows another field, as stride does kernel, must follow it in a copy too.
        keywords, _, following = _fields_of(type(self))
        for name in following:
            if fields.get(keywords[name]) is None:
                self.model_fields_set.discard(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the fields: what was worked out from them may change between releases."""
        return type(self).model_validate, (self._given(),)

    def _given(self) -> dict[str, Any]:
        keywords = _fields_of(type(self)).keywords
        return {keywords[name]: getattr(self, name) for name in self.model_fields_set}

    @property
    def _own_format(self) -> int:
        """The oldest format that describes this model, leaving aside the models inside it."""
        return 1

    @cached_property
    def _format(self) -> int:
        """The oldest format that describes it whole."""
        version = self._own_format
        for name in self.model_fields_set:
            value = getattr(self, name)
            for part in value if type(value) is tuple else (value,):
                if type(type(part)) is _Metaclass:
                    version = max(version, part._format)  # noqa: SLF001
        return version

    def __setattr__(self, name: str, value: object) -> None:
        raise invalid(name, value, f"a {type(self).__name__} is frozen; use model_copy(update=...)")

    def __delattr__(self, name: str) -> None:
        raise InvalidArguments(f"{name} cannot be deleted: a {type(self).__name__} is frozen")

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Check the given fields and return them in their stored form."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _before(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            _require_text_keys(name, value)
        version = given.get("format_version", FORMAT_VERSION)
        if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
            complaint = f"this pooldnn reads 1 to {FORMAT_VERSION}; a newer one needs an upgrade"
            raise invalid("format_version", version, complaint)
        for name in _fields_of(cls).required:
            if name not in given:
                raise InvalidArguments(f"{cls.__name__} needs {name}")
        return cls._normalize(dict(given))

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Build the validator, which the first instance does."""
        with lock:
            return super().model_rebuild(**options)

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        """Build from a dict of fields."""
        _require_text_keys(cls.__name__, obj)
        with _own_errors(cls.__name__):
            return super().model_validate(obj, **options)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        """Build from the text that `model_dump_json` wrote."""
        with _own_errors(cls.__name__):
            return super().model_validate_json(json_data, **options)

    @classmethod
    def model_validate_strings(cls, obj: Any, **options: Any) -> Self:
        """Build from a dict of texts."""
        with _own_errors(cls.__name__):
            return super().model_validate_strings(obj, **options)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields changed. Unlike pydantic's own, it is validated."""
        if update is not None and not isinstance(update, Mapping):
            raise invalid("update", update, "must be a dict of fields")
        fields = {**self._given(), **(update or {})}
        _require_text_keys(type(self).__name__, fields)
        return type(self)(**fields)


Nested = TypeVar("Nested", bound=Model)


def coerced(kind: type[Nested], field: str, value: object) -> Nested:
    """A nested model, from an instance or from its JSON fields."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, dict):
        raise invalid(field, value, f"must be of type {kind.__name__}")
    return kind.model_validate(value)


class Versioned(Model):
    """A model that users store on its own, so its JSON says which format it is in.

    That is the oldest format which describes it, so that older releases open all that they can.
    """

    format_version: int = Field(default=1, repr=False)

    @model_validator(mode="after")
    def _stamp(self) -> Self:
        vars(self)["format_version"] = self._format
        return self
