"""Where a loaded model came from: all that it takes to load it again, here or in another process.

    path ──▶ files ──▶ the disk cache has their outline? ──yes──▶ it runs the sizes that it has met
                                       │ no                                │ others
                                       └──▶ read, import and plan ◀────────┘

Only the last step imports `onnx`, pydantic and the planner.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented, own_memory_errors
from pooldnn.core.lazy import cached_property, compiling, planning
from pooldnn.core.mapped import digest_of
from pooldnn.graph import sending
from pooldnn.graph.network import Network, set_origin
from pooldnn.graph.options import Options
from pooldnn.integrations.onnx.files import ModelFiles, Piece
from pooldnn.integrations.onnx.open_network import OpenNetwork, Outline, fixed_network
from pooldnn.integrations.onnx.snapshot import MappedSnapshot, Snapshot
from pooldnn.runtime import disk
from pooldnn.runtime.engine import (
    Engine,
    default_engine,
    logged_by,
    registered_on,
    runs_on_host,
    with_default_isa,
)
from pooldnn.runtime.fingerprint import fingerprint
from pooldnn.runtime.shelf import Shelf

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.model import Model

Shapes = Mapping[str, tuple[int, ...]]


class Origin:
    """A model and its options. `seed` starts the streams of its random nodes."""

    def __init__(
        self, source: ModelFiles | Model, options: Options, shapes: Shapes, seed: int | None = None
    ) -> None:
        self._source, self._options, self._shapes, self._seed = source, options, shapes, seed
        self._files = source if isinstance(source, ModelFiles) else None
        self._shelf = None
        if self._files and self._files.is_public:
            engine = options.engine
            # What the user's implementations choose is in no key, and a log must show the planning.
            is_usual = runs_on_host(engine) and not (registered_on(engine) or logged_by(engine))
            self._shelf = Shelf(self._files.cache if is_usual else None)

    @own_memory_errors()
    def loaded(self) -> Network | OpenNetwork:
        """The model, ready to call: a `Network` if it has no open size and no second stage."""
        outline = self._stored() or self.planned()
        self.about, model = outline.about, OpenNetwork(outline, self)
        self.keep(outline)
        if not (network := fixed_network(model)):
            return model
        # Bytes that are in memory would hold its weights a second time.
        return set_origin(network, self, only_if_needed=not self._shelf)

    def model(self) -> Model:
        with compiling:
            from pooldnn.integrations.onnx.model import read, seed_all

        source, limit = self._source, self._options.memory_limit
        model = read(source, limit) if isinstance(source, ModelFiles) else source
        if self._seed is not None:
            seed_all(model.nodes, np.random.default_rng(self._seed % 2**64))
        return model.with_shapes(self._shapes)

    def planned(self) -> Outline:
        with planning():
            outline = _outliner()(self.model(), self._options, self._shelf)
        if self._shelf:
            self._shelf.is_stale = True
        return outline

    def planned_network(self) -> Network:
        network = fixed_network(OpenNetwork(self.planned(), self))
        assert network
        return network

    def keep(self, outline: Outline) -> None:
        """Bring its entry in the disk cache up to date."""
        shelf, files = self._shelf, self._files
        if not (shelf and shelf.is_stale and files and outline.templates.is_whole):
            return
        with compiling:
            shelf.is_stale = False
            for snapshot in files.main, files.external:
                snapshot.let_go()
            if not shelf.write(self._key(files.external.digest, *files.spans.values()), outline):
                return
            if files.spans:
                shelf.write(self._key(), list(files.spans))
            _keep_snapshots(files, shelf)

    def _stored(self) -> Outline | None:
        """The disk cache's outline. A first entry lists the other files that its key covers."""
        if not ((shelf := self._shelf) and shelf.cache and (files := self._files)):
            return None
        with suppress(OSError, ValueError):  # reading the model will say what is wrong
            files.fetch(shelf.read(self._key()) or ())
            outline: Outline = shelf.read(self._key(files.external.digest, *files.spans.values()))
            if outline:  # the cache may have dropped those
                _keep_snapshots(files, shelf)
            return outline
        return None

    def _key(self, *others: object) -> str | None:
        assert self._files
        engine = self._options.engine
        how = engine.isa, engine.threads, self._rest, self._seed is None
        return fingerprint((self._files.main.digest, how, others))

    @property
    def _rest(self) -> tuple[Any, ...]:
        """The options other than the engine, as plain values."""
        options = self._options
        shapes = tuple((str(name), shape) for name, shape in self._shapes.items())
        return options.alg, int(options.memory_limit), str(options.precision), shapes

    @cached_property
    def token(self) -> str:
        if not (files := self._files) or registered_on(self._options.engine):
            return sending.new_token()
        contents = files.main.digest, files.external.digest, files.spans
        return digest_of([repr((contents, files.is_public, self._engine, self._rest)).encode()])

    @property
    def _engine(self) -> Engine | None:
        """The engine to pickle. None, if the caller gave none, is the receiver's default."""
        return None if self._options.engine is default_engine() else self._options.engine

    def reduced(self) -> tuple[Any, ...]:
        if not (files := self._files):
            raise Unimplemented("a ModelProto of over 2 GB cannot be pickled: load it from a path")
        spans = {tuple(piece): span for piece, span in files.spans.items()}
        contents = files.main.data, files.external.data, spans, files.is_public
        return received, (self.token, contents, self._engine, self._rest)


def _keep_snapshots(files: ModelFiles, shelf: Shelf) -> None:
    nbytes = 0
    for snapshot in files.main, files.external:
        if shelf.can_spare(nbytes := nbytes + snapshot.nbytes):
            snapshot.keep()


def _outliner() -> Callable[[Model, Options, Shelf | None], Outline]:
    """Import `outline_of`, which takes longer than a warm start does in all."""
    with planning():
        from pooldnn.integrations.onnx.outlining import outline_of

    return outline_of


@own_memory_errors()
def source_of(given: Any, options: Options) -> ModelFiles | Model:
    """A copy of a path's files, of bytes or of a `ModelProto`, which their owner cannot change."""
    if isinstance(given, str | os.PathLike):
        return ModelFiles.of(given, disk.usable_cache(disk.NETWORKS), _outliner)
    if isinstance(given, bytes | bytearray | memoryview):
        return ModelFiles.of(given)
    _outliner()
    from pooldnn.integrations.onnx.model import read
    from pooldnn.integrations.onnx.parsing import serialized

    data = serialized(given)
    return read(given, options.memory_limit) if data is None else ModelFiles.of(data)


def received(
    token: str,
    contents: tuple[Array, Array, dict[tuple[Any, ...], tuple[int, int]], bool],
    engine: Engine | None,
    rest: tuple[Any, ...],
) -> Any:
    """A model from its pickle. Released pickles name this function, and give these arguments."""

    def load() -> Network | OpenNetwork:
        (main, external, spans, is_public), (*options, shapes) = contents, rest
        cache = disk.usable_cache(disk.NETWORKS) if is_public else None

        def snapshot(data: Array) -> Snapshot:
            return MappedSnapshot.of_bytes(data, cache) if is_public else Snapshot(data)

        files = ModelFiles(snapshot(main), cache=cache)
        files.external = snapshot(external)
        files.spans = {Piece(*piece): span for piece, span in spans.items()}
        return Origin(files, Options(_for_this_host(engine), *options), dict(shapes)).loaded()

    return sending.once(token, load)


def _for_this_host(engine: Engine | None) -> Engine:
    if engine is None:
        return default_engine()
    return engine if runs_on_host(engine) else with_default_isa(engine)
