"""ONNX Runtime's Python API, so that a script can switch with `import dropforge as onnxruntime`."""

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ._compile import ModelProto, compile
from ._diagnostics import Error
from ._runtime import has_gpu
from ._session import Session
from ._specialiser import Specialiser, find_rank_condition
from ._values import Array

_TARGETS = {"CPUExecutionProvider": "cpu", "CUDAExecutionProvider": "cuda"}


class GraphOptimizationLevel(enum.IntEnum):
    """`ORT_DISABLE_ALL` means `optimize=False`. Each other level turns on all optimisations."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted in `SessionOptions`, with no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Setting an option that is not here is an `AttributeError`."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    dims: dict[str, int] = field(default_factory=dict)

    # These have no effect. They tune ONNX Runtime's own machinery and cannot change a result, so a
    # script that sets them may as well run.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = 2

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """CUDA comes first, as in ONNX Runtime, if there is a usable GPU with its libraries."""
    return ["CUDAExecutionProvider"] * has_gpu() + ["CPUExecutionProvider"]


def get_device() -> str:
    return "GPU" if has_gpu() else "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect. The compiler's warnings are Python warnings, so filter those instead."""


class InferenceSession(Session):
    """A `Session` that compiles its model first, and again if a run needs other ranks."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[str, Any]]] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        *,
        seed: int | None = None,
        cuda_stream: object = None,
        cuda_graphs: bool = True,
        **options: Any,
    ) -> None:
        """The first provider is used, with no fallback. Other keywords are `compile`'s."""
        self._settings = settings = sess_options or SessionOptions()
        first = providers[0] if providers else "CPUExecutionProvider"
        details = provider_options[0] if provider_options else {}
        self._provider, details = (first, details) if isinstance(first, str) else first
        if self._provider not in _TARGETS:
            raise Error(f"the provider must be {' or '.join(_TARGETS)}, but is {self._provider!r}")
        if unknown := [
            name for name, value in details.items() if (name, value) != ("device_id", 0)
        ]:
            raise Error(f"the provider's option {unknown[0]!r} is not supported")
        defaults: dict[str, Any] = {
            "target": _TARGETS[self._provider],
            "cache": True,
            "dims": settings.dims,
            "optimize": int(settings.graph_optimization_level) > 0,
        }
        options = defaults | options
        module = compile(path_or_bytes, **options)
        try:
            threads = settings.intra_op_num_threads
            super().__init__(
                module, threads, seed, cuda_stream=cuda_stream, cuda_graphs=cuda_graphs
            )
        except Error as error:
            if providers and len(providers) > 1:
                error.args = (f"{error}; only the first provider is tried",)
            raise
        self._specialiser = None
        if any(x.code == "rank-assumed" for x in module.diagnostics):
            self._specialiser = Specialiser(
                path_or_bytes, options, self.threads, self.seed, cuda_graphs
            )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        run_options: Any = None,
    ) -> list[NDArray[Any]]:
        try:
            return super().run(output_names, input_feed, run_options)
        except Error as error:
            if not (self._specialiser and find_rank_condition(error)):
                raise
        return self._specialiser.run(self, output_names, input_feed)

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def disable_fallback(self) -> None:
        """Has no effect, since a session never falls back to another provider."""

    def get_providers(self) -> list[str]:
        return [self._provider]

    def get_modelmeta(self) -> ModelMetadata:
        custom = self.metadata
        fields = ("producer_name", "graph_name", "domain", "doc_string", "graph_doc_string")
        producer, graph, domain, text, graph_text = (custom.pop(f"onnx.{x}", "") for x in fields)
        version = int(custom.pop("onnx.model_version", 0))
        return ModelMetadata(producer, graph, domain, text, graph_text, version, custom)
