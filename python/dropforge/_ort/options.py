"""`SessionOptions`, and the enumerations of its fields."""

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .errors import invalid_argument, unsupported


class GraphOptimizationLevel(enum.IntEnum):
    """`ORT_DISABLE_ALL` means `optimize=False`. Each other level turns on all optimisations."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted in `SessionOptions`, with no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted in `SessionOptions`, with no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse_weights(method: str) -> NoReturn:
    raise unsupported(
        f"{method} is not supported; to replace weights, pass weights='FILE.safetensors' to "
        "InferenceSession"
    )


@dataclass(slots=True)
class SessionOptions:
    """As in ONNX Runtime, setting a field that is not here is an `AttributeError`."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    dims: dict[str, int] = field(default_factory=dict)

    # These have no effect. They tune ONNX Runtime's own machinery and cannot change a result, so a
    # program that sets them may as well run.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    enable_profiling: bool = False
    """No profile is written, and a session warns of that."""
    optimized_model_filepath: str | os.PathLike[str] = ""
    """A session writes an equivalent ONNX model there, whose graph is not optimised."""
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, dict[str, Any]]] = field(
        default_factory=list, init=False, repr=False
    )

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: the axis stays symbolic, and so takes that size too."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Only "session.disable_cpu_ep_fallback" has an effect."""
        if key in ("session.load_model_format", "session.save_model_format") and value == "ORT":
            raise unsupported("the ORT format is not supported; use an .onnx file")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise invalid_argument(f"the session's options have no entry {key!r}")
        return self._entries[key]

    def add_provider(self, provider_name: str, options: Mapping[str, Any]) -> None:
        self._providers.append((provider_name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        """Has no effect. The compiler refuses a model that uses one of the library's ops."""

    def add_initializer(self, name: str, value: object) -> NoReturn:
        _refuse_weights("add_initializer")

    def add_external_initializers(self, names: Sequence[str], values: object) -> NoReturn:
        _refuse_weights("add_external_initializers")

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: object, lengths: object
    ) -> NoReturn:
        _refuse_weights("add_external_initializers_from_files_in_memory")
