"""Importing an optional dependency."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requiring(extra: str, user: str | None = None) -> Iterator[None]:
    """Around the imports of an integration: a missing package names the extra that brings it."""
    user = user or f"pooldnn.integrations.{extra}"
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{user} needs {error.name}, which the extra pooldnn[{extra}] "
            f"installs: run pip install '.[{extra}]' in pooldnn's source folder",
            name=error.name,
        ) from error
