"""`InferenceSession`: a model as `load` makes it, or as `prepare` does if that refuses."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn

import numpy as np

from pooldnn.compat.onnxruntime.binding import IOBinding, OrtValue, run_bound
from pooldnn.compat.onnxruntime.metadata import ModelMetadata, NodeArg
from pooldnn.compat.onnxruntime.options import RunOptions, SessionOptions, refuse
from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid, quoted
from pooldnn.core.lazy import cached_property, compiling
from pooldnn.graph.network import OwnCopy
from pooldnn.integrations.onnx.inputs import Declared
from pooldnn.integrations.onnx.options import options_of
from pooldnn.integrations.onnx.origin import Origin, source_of
from pooldnn.runtime.engine import Engine

PROVIDER = "CPUExecutionProvider"
precision = "full"  # of new sessions
seed: int | None = None  # of new sessions


class InferenceSession(OwnCopy):
    """A model that is ready to `run`. Threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **ignored: Any,  # as by ONNX Runtime, but for a few that change no result
    ) -> None:
        self._options = given = sess_options or SessionOptions()
        checks.instance("sess_options", given, SessionOptions)
        for name in "enable_profiling", "optimized_model_filepath":
            if getattr(given, name):
                refuse(f"the option {quoted(name)}")
        self.set_providers(providers)
        threads = checks.integer("intra_op_num_threads", given.intra_op_num_threads, -(2**31))
        engine = Engine(threads=threads) if threads > 0 else None
        self._making = options_of(engine, precision=precision)
        self._origin = Origin(source_of(path_or_bytes, self._making), self._making, {}, seed)
        self._network: Callable[..., Any] | None
        try:
            self._network, self._about = self._origin.loaded(), self._origin.about
        except Unimplemented as refusal:
            self._fall_back(refusal)
            self._about = self._model.about
        self._scalars = [name for name, each in self._about.inputs.items() if each.dims == ()]
        self._places = {y.name: place for place, y in enumerate(self._about.outputs)}

    def __reduce__(self) -> NoReturn:
        raise Unimplemented("a session cannot be pickled, as in ONNX Runtime")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of those names, or all of them."""
        if run_options and run_options.terminate:
            raise invalid("terminate", True, "the run was told to stop")
        if isinstance(output_names, str):
            raise invalid("output_names", output_names, "must be a list of names")
        for name in output_names or ():
            if name not in self._places:
                known = quoted(list(self._places))
                raise InvalidArguments(f"there is no output {quoted(name)}, only {known}")
        if not hasattr(input_feed, "items"):
            raise invalid("input_feed", input_feed, "must map inputs' names to arrays")
        feed = {
            name: x if type(x) is np.ndarray else self._converted(name, x)
            for name, x in input_feed.items()
        }
        for name in self._scalars:
            if getattr(feed.get(name), "shape", None) == (1,):
                feed[name] = feed[name].reshape(())
        results = self._results(feed)
        if not output_names:
            return list(results)
        chosen = [results[self._places[name]] for name in output_names]
        return chosen if len(set(output_names)) == len(chosen) else list(map(deepcopy, chosen))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`run` on another thread, which then calls back with the results or an error's text."""

        def run() -> None:
            try:
                results, failure = self.run(output_names, input_feed, run_options), ""
            except Exception as error:  # or the caller would wait for ever
                results, failure = [], str(error)
            callback(results, user_data, failure)

        self._background.submit(run)

    @cached_property
    def _background(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, with inputs and results that are `OrtValue`s."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        """A binding with no tensors yet."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """`run`, on what is bound."""
        run_bound(iobinding, partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return _described(self._about.required)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults."""
        return _described(self._about.optional)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, as the model declares them, or else as ONNX infers them."""
        return _described(self._about.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        """What the model's file says of itself."""
        return ModelMetadata(*self._about.texts, self._about.version, dict(self._about.metadata))

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The one provider, the CPU's."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The provider's options, of which there are none."""
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        """Warn of any provider but the CPU's, as ONNX Runtime does for those that it lacks."""
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := [name for name in names if name != PROVIDER]:
            warnings.warn(f"pooldnn has only {PROVIDER}, and not {quoted(others)}", stacklevel=3)

    def disable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back to."""

    def enable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back to."""

    def _converted(self, name: str, given: Any) -> Any:
        """An input as an array. A list takes the dtype that the model declares."""
        if isinstance(given, OrtValue):
            return given.numpy()
        dtype = getattr(self._about.inputs.get(name), "dtype", None)
        try:
            return np.array(given, dtype) if dtype and isinstance(given, list) else given
        except (ValueError, TypeError, OverflowError) as error:
            complaint = f"is no array of {dtype}: {error}"
            raise InvalidArguments(f"the input {quoted(name)} {complaint}") from None

    def _results(self, feed: dict[str, Any]) -> Sequence[Any]:
        is_overriding = len(feed) > len(self._about.required)
        if (network := self._network) and not is_overriding:
            try:
                results = network(**feed)
            except Unimplemented as refusal:  # of these sizes
                self._fall_back(refusal)
            else:
                return results if len(self._about.outputs) > 1 else [results]
        return self._prepared(feed)

    @cached_property
    def _model(self) -> Any:
        return self._origin.model()

    @cached_property
    def _prepared(self) -> Callable[[dict[str, Any]], Sequence[Any]]:
        with compiling:
            from pooldnn.integrations.onnx.backend import Prepared

        return Prepared(self._model, self._making).run

    def _fall_back(self, refusal: Unimplemented) -> None:
        """Run through `prepare` from now on. If that refuses the model too, it raises here."""
        self._network, _ = None, self._prepared
        message = f"ONNX's slow evaluator runs part of this model, since {refusal}"
        warnings.warn(message, stacklevel=3)


def _described(declarations: Sequence[Declared]) -> list[NodeArg]:
    return [NodeArg(name, kind, list(shape)) for name, kind, shape in declarations]
