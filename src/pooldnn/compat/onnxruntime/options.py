"""The options of a session and of a run. Each is honoured, changes no result, or is refused."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from pooldnn.core.errors import InvalidArguments, Unimplemented, quoted

# How the keys begin that only tune ONNX Runtime's memory, threads, optimiser or kernels.
_HARMLESS_KEYS = (
    *("memory.", "mlas.", "optimization.", "disable_synchronize_execution_providers"),
    *(f"session.{each}" for each in ("intra_op", "inter_op", "force_spinning", "dynamic_block")),
    *(f"session.{each}" for each in ("use_", "disable_", "enable_", "qdq", "x64quantprecision")),
    *(f"session.{each}" for each in ("set_denormal_as_zero", "strict_shape", "workload_type")),
)
_ONNX_FORMAT = "session.load_model_format", "ONNX"


class GraphOptimizationLevel(IntEnum):
    """A level of optimisation. pooldnn optimises alike at each."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Whether nodes may run at once. Steps run in turn either way."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """An order of the nodes, which changes nothing here."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(option: str) -> NoReturn:
    raise Unimplemented(f"pooldnn's stand-in for ONNX Runtime does not have {option}")


@dataclass(slots=True)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _add(self, key: str, value: str) -> None:
        if not key.startswith(_HARMLESS_KEYS) and (key, value) != _ONNX_FORMAT:
            refuse(f"the option {quoted(key)}")
        self._entries[key] = value

    def _get(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidArguments(f"the option {quoted(key)} was not added")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    """A session's options. `intra_op_num_threads` counts its threads; 0 means all usable CPUs."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    profile_file_prefix: str = "onnxruntime_profile_"
    enable_profiling: bool = False  # a session refuses this and the next
    optimized_model_filepath: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keep an option that changes no result, and refuse any other."""
        self._add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        """The value of an option that was added."""
        return self._get(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Accept the hint. The size stays open."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Accept the hint. The size stays open."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Raise `Unimplemented`: there are no custom operators."""
        refuse("register_custom_ops_library")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """Raise `Unimplemented`: weights come only from the model."""
        refuse("add_initializer")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        """Raise `Unimplemented`: weights come only from the model."""
        refuse("add_external_initializers")


@dataclass(slots=True)
class RunOptions(_Options):
    """A run's options. `terminate` stops a run that has not yet begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keep an option that changes no result, and refuse any other."""
        self._add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        """The value of an option that was added."""
        return self._get(key)
