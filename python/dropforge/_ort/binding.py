"""`IOBinding`: a run's inputs and outputs, in memory that the caller chooses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .. import _runtime
from .._diagnostics import Error
from .._run_options import RunOptions
from .._values import Array
from .errors import invalid_argument
from .value import OrtValue, is_gpu, view_address

if TYPE_CHECKING:
    from .session import InferenceSession


@dataclass
class _Output:
    on_gpu: bool
    value: OrtValue | None = None
    """As in ONNX Runtime, one that a run has allocated takes the next run's output too."""
    is_callers: bool = False

    def fits(self, result: OrtValue) -> bool:
        own = self.value
        return bool(own and (own.shape(), own.data_type()) == (result.shape(), result.data_type()))

    def receive(self, result: OrtValue) -> None:
        if result is self.value:
            return
        if self.value and self.fits(result):
            self.value.update_inplace(result)
        elif self.on_gpu == (result.device_name() == "cuda"):
            self.value = result
        else:
            device = "cuda" if self.on_gpu else "cpu"
            self.value = OrtValue.ortvalue_from_numpy(result.numpy(), device)


def _check_name(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise invalid_argument(f"the model has {_runtime.describe_unknown(kind, name, [*known])}")


class IOBinding:
    """A tensor on the session's own device is not copied. One thread uses a binding at a time."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [spec.name for spec in inputs]
        self._output_names = [spec.name for spec in session.get_outputs()]
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, _Output] = {}
        self._fills_in_place = True

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Iterable[int],
        buffer_ptr: int,
    ) -> None:
        on_gpu = is_gpu(device_type, device_id)
        self.bind_ortvalue_input(name, view_address(buffer_ptr, shape, element_type, on_gpu))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        _check_name("input", name, self._input_names)
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Iterable[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a `buffer_ptr`, the next run allocates the output on that device."""
        on_gpu = is_gpu(device_type, device_id)
        if buffer_ptr is None:
            _check_name("output", name, self._output_names)
            self._outputs[name] = _Output(on_gpu)
        elif element_type is None or shape is None:
            raise invalid_argument("a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, view_address(buffer_ptr, shape, element_type, on_gpu))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _check_name("output", name, self._output_names)
        self._outputs[name] = _Output(ortvalue.device_name() == "cuda", ortvalue, is_callers=True)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """If any input is on the GPU, wait for the work in all of its streams."""
        if any(value.device_name() == "cuda" for value in self._inputs.values()):
            _runtime.wait_for_gpu()

    def synchronize_outputs(self) -> None:
        """If any output is on the GPU, wait for the work in all of its streams."""
        if any(output.on_gpu for output in self._outputs.values()):
            _runtime.wait_for_gpu()

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were bound."""
        for name, output in self._outputs.items():
            if output.value is None:
                raise invalid_argument(f"output {name!r} has no value until the binding has run")
        return [output.value for output in self._outputs.values() if output.value]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        values = self.get_outputs()
        return [x.numpy() if x.device_name() == "cuda" else x.numpy().copy() for x in values]

    def _run(self, options: RunOptions | None) -> None:
        if not self._outputs:
            raise invalid_argument("the binding has no outputs; call bind_output first")
        results = self._compute(options)
        for name, output in self._outputs.items():
            if output.is_callers and not output.fits(results[name]):
                raise invalid_argument(
                    f"output {name!r} is {results[name]} in this run, "
                    f"but is bound to {output.value}"
                )
        for name, output in self._outputs.items():
            output.receive(results[name])

    def _compute(self, options: RunOptions | None) -> Mapping[str, OrtValue]:
        """Run, writing straight into the outputs' values wherever the runtime can."""
        session, outputs = self._session, self._outputs
        on_gpu = session._gpu >= 0 and any(output.on_gpu for output in outputs.values())

        def run(targets: Mapping[str, OrtValue]) -> dict[str, OrtValue]:
            values = session._run_values(list(outputs), self._inputs, options, targets, on_gpu)
            return dict(zip(outputs, values, strict=True))

        targets = {name: x.value for name, x in outputs.items() if x.value and x.on_gpu == on_gpu}
        if not targets or not self._fills_in_place:
            return run({})
        try:
            return run(targets)
        except Error as error:
            if error.code != "invalid-argument":
                raise
        # The runtime takes no buffer of the wrong shape, and none for an output whose shape depends
        # on the inputs' values. If all buffers turn out to fit, it was the latter, which recurs.
        results = run({})
        self._fills_in_place = not all(outputs[name].fits(results[name]) for name in targets)
        return results
