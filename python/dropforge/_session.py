"""`dropforge.Session`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from . import _runtime
from ._diagnostics import Error
from ._gpu import GpuArray, is_on_gpu, to_capsule
from ._run_options import RunOptions, to_stop_flag
from ._session_base import (
    SessionBase,
    StateSpec,
    TensorSpec,
    to_onnx_type,
    to_path_and_threads,
    to_specs,
    to_tensor,
)
from ._values import (
    Array,
    find_dtype,
    to_dense,
    to_integer,
    to_items,
    to_path,
    to_text,
    to_writable,
)


class Session(SessionBase[_runtime.Session]):
    """Runs a module. Threads may share a session, and their runs then overlap."""

    def __init__(
        self,
        module: str | os.PathLike[str],
        threads: int | None = None,
        seed: int | None = None,
        stream: int = 0,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        untrained: bool = False,
        cuda_stream: object = None,
        cuda_graphs: bool = True,
    ) -> None:
        """`module` is a `Module` or a path. `threads` defaults to the cores that are available.

        Random numbers depend on `seed`, `stream` and the number of runs so far. The default seed
        comes from the operating system. Give each of several workers its own stream.

        A module that was compiled with a loss holds only its initial weights. It needs the
        `checkpoint` that has the trained ones, or `untrained=True`.

        On a GPU, `cuda_stream` is the caller's stream, as an object or a handle. Runs whose sizes
        repeat are replayed as CUDA graphs, unless `cuda_graphs` is false.
        """
        if checkpoint is not None and untrained:
            raise Error("give either a checkpoint or untrained=True, not both")
        encoded = None if checkpoint is None else to_path("a checkpoint's path", checkpoint)
        native = _runtime.Session(*to_path_and_threads(module, threads), encoded, bool(untrained))
        super().__init__(native, seed, stream, cuda_stream, cuda_graphs)
        self._outputs = self.get_outputs()
        self._output_positions = {spec.name: at for at, spec in enumerate(self._outputs)}
        self._state_types = {spec[0]: spec[1] for spec, _, _ in native.describe_states()}
        self._input_types |= self._state_types

    @property
    def threads(self) -> int:
        """The number of threads in use."""
        return self._native.get_threads()

    def get_inputs(self) -> list[TensorSpec]:
        """The inputs that a run needs."""
        return to_specs(self._native.describe_inputs())

    def get_overridable_initializers(self) -> list[TensorSpec]:
        """The inputs that have defaults."""
        return to_specs(self._native.describe_inputs(), optional=True)

    def get_state_specs(self) -> list[StateSpec]:
        """The tensors that the session keeps from one run to the next."""
        return [
            StateSpec(name, to_onnx_type(element), shape, output, None if axis < 0 else axis)
            for (name, element, shape, _), output, axis in self._native.describe_states()
        ]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> list[NDArray[Any]]:
        """Return the named outputs, or all of them. Contiguous inputs are not copied.

        `out` maps some outputs' names to arrays, which are filled and returned instead. Setting
        `run_options.terminate` from another thread cancels the run.
        """
        stop = to_stop_flag(run_options)
        positions = [self._find_output(name) for name in output_names or ()]
        if out is None:
            outputs = self._run("input_feed", input_feed, stop=stop)
        else:
            outputs = self._run_into(dict(to_items("out", out)), input_feed, stop)
        return [outputs[position] for position in positions] or outputs

    def _run_into(
        self, out: dict[str, Any], feed: Mapping[str, Array], stop: _runtime.StopFlag | None
    ) -> list[Any]:
        positions = {name: self._find_output(name) for name in out}
        views = {name: to_writable(name, target) for name, target in out.items()}
        dense = {name: to_dense(name, view) for name, view in views.items()}
        outputs = self._run("input_feed", feed, [to_tensor(*item) for item in dense.items()], stop)
        for name, view in views.items():
            if dense[name] is not view:
                view[...] = dense[name]
            outputs[positions[name]] = out[name]
        return outputs

    def run_on_gpu(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """As `run`, but each output stays on the GPU, as a `GpuArray`.

        `out` maps some outputs' names to tensors on the GPU, which are filled and returned instead.
        With a `cuda_stream`, the run may still be queued when this returns.
        """
        positions = [self._find_output(name) for name in output_names or ()]
        feed, targets = self._to_feed("input_feed", input_feed), dict(to_items("out", out))
        for name, target in targets.items():
            self._find_output(name)
            if not is_on_gpu(target):
                raise Error(f"output {name!r} must be a tensor on the GPU", "invalid-argument")
        capsules = [
            (name, to_capsule(f"output {name!r}", target, self._gpu, self._stream_handle))
            for name, target in targets.items()
            if self._gpu >= 0  # The runtime refuses the run of a module for a CPU.
        ]
        waits, stop = self.cuda_stream is None, to_stop_flag(run_options)
        natives = self._native.run_on_gpu(feed, capsules, waits, stop)
        outputs = [
            targets[spec.name] if native is None else GpuArray(native, dtype)
            for native, dtype, spec in zip(natives, self._output_types, self._outputs, strict=True)
        ]
        return [outputs[position] for position in positions] or outputs

    def reset(self) -> None:
        """Go back to the start: each growing axis is empty, and a state of fixed size is zeros."""
        self._native.reset()

    def rewind(self, length: int) -> None:
        """Cut each growing axis back to `length`. A state of fixed size stays as it is."""
        self._native.rewind(to_integer("the length to rewind to", length, bits=63))

    def get_state(self) -> dict[str, NDArray[Any]]:
        """A copy of the state, by the names of the ONNX file's inputs, and in their layouts."""
        values = zip(self._state_types.items(), self._native.get_state(), strict=True)
        return {
            name: data.view(find_dtype(element)).reshape(shape)
            for (name, element), (shape, data) in values
        }

    def set_state(self, state: Mapping[str, Array]) -> None:
        """Replace the state with a copy of `state`, which has the form that `get_state` gives."""
        self._native.set_state(self._to_tensors("state", state))

    def _find_output(self, name: str) -> int:
        if to_text("an output's name", name) not in self._output_positions:
            if any(spec.output == name for spec in self.get_state_specs()):
                text = f"{name!r} is state that the session keeps, and not an output"
                raise Error(f"{text}; read it with get_state()", "invalid-argument")
            shown = name.encode(errors="replace").decode()
            unknown = _runtime.describe_unknown("output", shown, list(self._output_positions))
            raise Error(f"the model has {unknown}", "invalid-argument")
        return self._output_positions[name]
