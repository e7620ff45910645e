"""`dropforge.InferenceSession`."""

import copy
import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .._compile import ModelProto, compile, compile_quietly
from .._diagnostics import Error
from .._module import Module
from .._run_options import RunOptions
from .._runtime import wait_for_gpu
from .._session import Session
from .._values import Array, to_items
from .binding import IOBinding
from .environment import defaults
from .errors import invalid_argument, translate, unsupported
from .gpu_tensor import GpuTensor
from .options import SessionOptions
from .providers import CPU, CUDA, Provider, Providers, read_cuda_options, select_providers
from .signature import ModelMetadata, NodeArg, to_declared_sizes, to_model_metadata
from .specialiser import Specialiser, identify_file, load_state
from .value import OrtValue
from .warning import warn

if TYPE_CHECKING:
    from concurrent.futures import Executor

_TUNING_KEYWORDS = ("disabled_optimizers", "read_config_from_model")
_CALLERS_FAULTS = (None, "file-error", "invalid-argument", "invalid-model")
"""The codes of errors that the CPU would give too."""


def _select_compiler_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX Runtime ignores unknown keywords. Here one may be a misspelt option, so that warns."""
    known = inspect.signature(compile).parameters
    for name in keywords:
        if name not in known and name not in _TUNING_KEYWORDS:
            warn(f"InferenceSession ignores the unknown keyword {name!r}")
    return {name: value for name, value in keywords.items() if name in known}


@functools.cache
def _get_executor(process: int) -> "Executor":
    """A forked `process` has none of its parent's threads, so it needs its own executor."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="dropforge-run-async")


class InferenceSession(Session):
    """A `Session` that compiles its model first, and again if a run needs other ranks."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
        seed: int | None = None,
        cuda_stream: object = None,
        cuda_graphs: bool = True,
        **options: Any,
    ) -> None:
        """The first provider that can run the model is used. Other keywords are `compile`'s."""
        if not isinstance(sess_options, SessionOptions | None):
            raise invalid_argument(
                f"sess_options must be a dropforge.SessionOptions, but is {sess_options!r}"
            )
        self._sess_options = settings = copy.deepcopy(sess_options) or SessionOptions()
        self._model: Any = path_or_bytes
        self._model_path: str | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._compiler_options: dict[str, Any] = {"cache": True} | _select_compiler_options(options)
        self._enable_fallback = bool(int(enable_fallback))
        seed = defaults.seed if seed is None else seed
        self._given: dict[str, Any] = {"seed": seed, "cuda_graphs": cuda_graphs}
        self._given_stream = cuda_stream
        if settings.enable_profiling:
            warn("enable_profiling writes no profile; dropforge-run can write a trace")
        if not providers:
            providers, provider_options = settings._providers, None
        self._open(select_providers(providers, provider_options))
        if settings.optimized_model_filepath:
            self._save_model(settings.optimized_model_filepath)
        if self._model_path:  # A later compilation must find the file from any folder.
            self._model = os.path.abspath(self._model_path)

    # Compiling

    def _open(self, providers: Providers) -> None:
        """Start the session with the first of the `providers`, or else with the CPU."""
        forbidden = self._sess_options._entries.get("session.disable_cpu_ep_fallback") == "1"
        try:
            if next(iter(providers)) == CUDA and "target" not in self._compiler_options:
                options, stream = read_cuda_options(providers[CUDA])
                try:
                    return self._open_with(providers, options, stream)
                except Error as error:
                    if forbidden or not self._enable_fallback or error.code in _CALLERS_FAULTS:
                        raise
                    warn(f"{CUDA} cannot run the model, so {CPU} is used: {error}")
                providers = {CPU: {}}
            return self._open_with(providers, {}, None)
        except Error as error:
            raise translate(error) from None

    def _open_with(self, providers: Providers, options: dict[str, Any], stream: object) -> None:
        settings = self._sess_options
        options["optimize"] = int(settings.graph_optimization_level) > 0
        options |= self._compiler_options
        identity = identify_file(self._model)
        module = self._compile_with_overrides(options)
        own_threads = settings.use_per_session_threads
        threads = settings.intra_op_num_threads if own_threads else defaults.threads
        stream = stream if self._given_stream is None else self._given_stream
        Session.__init__(self, module, max(threads, 0), cuda_stream=stream, **self._given)

        # The keyword `target` may have overruled the list.
        used = {CUDA: providers.get(CUDA, {"device_id": "0"})} if self._gpu >= 0 else {CPU: {}}
        self._provider_options = used | providers
        self._providers = list(self._provider_options)
        self._specialiser = None
        if any(x.code == "rank-assumed" for x in module.diagnostics):
            model = self._model if self._model_path is None else os.path.abspath(self._model)
            self._specialiser = Specialiser(model, identity, options, self._given["cuda_graphs"])

    def _compile_with_overrides(self, options: dict[str, Any]) -> Module:
        """Adds the free dimensions' overrides to `options`, but for names that the model lacks."""
        overrides = self._sess_options.dims
        if "dims" in options or not overrides:
            return compile(self._model, **options)
        options["dims"] = overrides
        try:
            return compile(self._model, **options)
        except Error as error:
            if error.code != "invalid-option":
                raise
        inputs = Session(compile_quietly(self._model, **options | {"dims": {}}), 1).get_inputs()
        names = {size for spec in inputs for size in spec.shape}
        options["dims"] = {name: size for name, size in overrides.items() if name in names}
        return compile(self._model, **options)

    def _save_model(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path).lower().endswith(".ort"):
            raise unsupported("the ORT format is not supported; name an .onnx file")
        try:
            weights = self._compiler_options.get("weights")
            compile(self._model, emit="onnx", weights=weights).save(path)
        except Error as error:
            raise translate(error) from None

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles the model again, and continues from this session's state."""
        arguments = (self._model, self._sess_options, list(self._provider_options.items()))
        keywords = self._compiler_options | self._given | {"enable_fallback": self._enable_fallback}
        added = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"call": (arguments, keywords), "state": self.get_state(), "attributes": added}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        arguments, keywords = saved["call"]
        InferenceSession.__init__(self, *arguments, **keywords)
        load_state(self, saved["state"])
        vars(self).update(saved["attributes"])

    # Providers and descriptions

    def get_providers(self) -> list[str]:
        """The first is the one that runs the model."""
        return list(self._providers)

    def get_provider_options(self) -> Providers:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Move the session and its state to other providers. No run may be in progress."""
        selected = select_providers(providers or [], provider_options if providers else None)
        if list(selected.items()) != list(self._provider_options.items()):
            state = self.get_state()
            self._compiler_options.pop("target", None)
            self._open(selected)
            load_state(self, state)

    def disable_fallback(self) -> None:
        """Make `set_providers` fail if the GPU cannot run the model, instead of using the CPU."""
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        """A symbolic size has the name that the file gives it, or is `None`."""
        return to_declared_sizes(super().get_inputs(), self.metadata)

    def get_outputs(self) -> list[NodeArg]:
        return to_declared_sizes(super().get_outputs(), self.metadata)

    def get_modelmeta(self) -> ModelMetadata:
        return to_model_metadata(self.metadata)

    def end_profiling(self) -> str:
        """The name of no file, as in ONNX Runtime when profiling is off."""
        return ""

    # Running

    def _serve(
        self, method: Callable[..., list[Any]], names: Any, feed: Any, options: Any, out: Any
    ) -> list[Any]:
        """Call a method of `Session` on the session that serves this run's ranks."""
        if isinstance(feed, Mapping):
            feed = {name: self._unwrap(value) for name, value in feed.items() if value is not None}
        try:
            if self._specialiser:
                return self._specialiser.run(
                    self, lambda x: method(x, names, feed, options, out=out)
                )
            return method(self, names, feed, options, out=out)
        except Error as error:
            raise translate(error) from None

    def _unwrap(self, value: object) -> object:
        if not isinstance(value, OrtValue):
            return value
        return value._tensor if self._gpu >= 0 else value.numpy()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> list[NDArray[Any]]:
        return self._serve(Session.run, output_names, input_feed, run_options, out)

    def run_on_gpu(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        return self._serve(Session.run_on_gpu, output_names, input_feed, run_options, out)

    def _run_values(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, OrtValue],
        options: RunOptions | None,
        targets: Mapping[str, OrtValue],
        on_gpu: bool,
    ) -> list[OrtValue]:
        """Run, and wait for the run. The outputs and the `targets` are all on one device."""
        out = {name: value._tensor for name, value in targets.items()}
        results = self._serve(
            Session.run_on_gpu if on_gpu else Session.run, names, feed, options, out
        )
        if on_gpu and self.cuda_stream is not None:
            wait_for_gpu()
        return [
            targets.get(name) or OrtValue(GpuTensor.view(result) if on_gpu else result)
            for name, result in zip(names or self._output_positions, results, strict=True)
        ]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with values. As in ONNX Runtime, the outputs are on the CPU."""
        return self._run_values(output_names, input_dict_ort_values, run_options, {}, on_gpu=False)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if getattr(iobinding, "_session", None) is not self:
            raise invalid_argument("the binding must be one of this session's")
        iobinding._run(run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error)`.

        `error` is empty, unless the run has failed and there are no outputs.
        """
        names, feed = list(output_names or ()), dict(to_items("input_feed", input_feed))

        def run_and_report() -> None:
            try:
                outputs, error = self.run(names, feed, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure) or type(failure).__name__
            try:
                callback(outputs, user_data, error)
            except Exception as failure:  # The executor would drop it without a word.
                sys.excepthook(type(failure), failure, failure.__traceback__)

        _get_executor(os.getpid()).submit(run_and_report)
