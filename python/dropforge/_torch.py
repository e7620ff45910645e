"""From a PyTorch module to the ONNX model that means the same in the chosen mode."""

import contextlib
import copy
import glob
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ._runtime import Error
from ._session import Session
from ._torch_call import Call
from ._torch_tracing import STOP_GRADIENT, KeepTrainingSemantics

try:
    import onnx
except ImportError as missing:
    raise Error("exporting a PyTorch module needs the onnx package: pip install onnx") from missing

_BATCH_NORM = torch.nn.modules.batchnorm._BatchNorm
_NEWEST_TRACED_OPSET = 20


@dataclass(frozen=True)
class Names:
    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    dynamic_axes: Mapping[str, Mapping[int, str]] | None


@dataclass(frozen=True)
class Exported:
    path: bytes
    """With `contents`, only a name for messages."""
    contents: bytes | None
    frozen: list[str]
    """Globs for the initializers that PyTorch would not train."""
    warnings: list[str]
    inputs: dict[str, torch.Tensor]
    expected: dict[str, torch.Tensor]
    """What the module gives for those in `eval()`, less the outputs that are random."""

    def compare(self, session: Session) -> list[str]:
        """A warning if an inference module of the export does not give what PyTorch does."""
        feed = {spec.name: self.inputs[spec.name] for spec in session.get_inputs()}
        outputs = session.run(list(self.expected), feed) if self.expected else []
        for (name, expected), output in zip(self.expected.items(), outputs, strict=True):
            found, wanted = torch.from_numpy(output.astype("f8")), expected.double()
            largest = wanted.nan_to_num(0, 0, 0).abs().max() if wanted.numel() else 0
            bound = float(largest) * (0.1 if expected.element_size() < 4 else 0.01)
            if found.shape != wanted.shape or not found.allclose(wanted, 0, bound, equal_nan=True):
                return [
                    f"on the example, output {name!r} differs from the module's own in eval(); "
                    "tracing follows one side of `if self.training`, and loses a write through a "
                    "view or through `.data`"
                ]
        return []


def _copy_module(model: torch.nn.Module) -> torch.nn.Module:
    """Pruning and weight norms leave computed weights, which `deepcopy` refuses."""
    if isinstance(model, torch.jit.ScriptModule):
        raise Error("give the module as it was before TorchScript, or export it to ONNX yourself")
    values = (value for layer in model.modules() for value in vars(layer).values())
    computed = {id(x): x.detach() for x in values if isinstance(x, torch.Tensor) and not x.is_leaf}
    return copy.deepcopy(getattr(model, "_orig_mod", model), computed).cpu()


def _set_mode(model: torch.nn.Module, *, trains: bool, samples: bool) -> None:
    if not (trains and model.training):  # In a model that trains, layers in eval() stay so.
        model.train(trains or samples)
    for layer in model.modules():
        if isinstance(layer, _BATCH_NORM) and not trains:
            layer.eval()


@contextlib.contextmanager
def _restoring(model: torch.nn.Module) -> Iterator[list[str]]:
    """Undoes what a call does to modes and buffers. The list gets the buffers that had changed."""
    modes = [(layer, layer.training) for layer in model.modules()]
    buffers = {name: x.clone() for name, x in model.named_buffers()}
    changed: list[str] = []
    yield changed
    for name, buffer in model.named_buffers():
        if name in buffers and buffer.shape == buffers[name].shape:
            changed += [] if buffer.allclose(buffers[name], 0, 0, equal_nan=True) else [name]
            buffer.detach().copy_(buffers[name])
    for layer, mode in modes:
        layer.training = mode


def _evaluate(model: torch.nn.Module, call: Call) -> list[torch.Tensor | None]:
    """None stands for an output that is random, or whose ties may break either way."""
    runs = []
    for _ in range(2):
        with _restoring(model), torch.no_grad():
            model.eval()
            runs.append(call.run_example().values())
    return [
        x
        if x.is_floating_point() and x.shape == again.shape and x.allclose(again, equal_nan=True)
        else None
        for x, again in zip(*runs, strict=True)
    ]


def _refuse_custom_gradients(outputs: Iterable[torch.Tensor]) -> None:
    pending, seen = [x.grad_fn for x in outputs], {None}
    while pending:
        if (step := pending.pop()) in seen:
            continue
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            name = type(step).__name__.removesuffix("Backward")
            raise Error(f"{name} has a backward of its own, which an export cannot hold")
        seen.add(step)
        pending += [earlier for earlier, _ in step.next_functions]


def _choose(what: str, given: Sequence[str] | None, own: list[str]) -> list[str]:
    if given is not None and (isinstance(given, str) or len(given) != len(own)):
        raise Error(f"{what} must have a name for each of {', '.join(own)}, but is {given!r}")
    return own if given is None else list(given)


def _find_batch_axes(inputs: Mapping[str, torch.Tensor]) -> dict[str, dict[int, str]]:
    sizes = {name: x.shape[0] for name, x in inputs.items() if x.ndim > 0}
    batch = next(iter(sizes.values()), None)
    return {name: {0: "batch"} for name, size in sizes.items() if size == batch}


def _list_statistics(model: torch.nn.Module) -> set[str]:
    layers = model.named_modules(remove_duplicate=False)
    norms = {name: layer for name, layer in layers if isinstance(layer, _BATCH_NORM)}
    return {name for prefix, norm in norms.items() for name, _ in norm.named_buffers(prefix)}


def _list_frozen(model: torch.nn.Module, graph: onnx.GraphProto) -> list[str]:
    """Freezing a running statistic would stop it from moving."""
    parameters = model.named_parameters(remove_duplicate=False)
    kept = _list_statistics(model) | {name for name, x in parameters if x.requires_grad}
    return [glob.escape(x.name) for x in graph.initializer if x.name not in kept]


def _mark_stopped_gradients(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if f"{node.domain}::{node.op_type}" == STOP_GRADIENT:
            node.domain, node.op_type = "", "Identity"
            node.metadata_props.add(key="dropforge.stop_gradient")


def _restore_state(model: torch.nn.Module, graph: onnx.GraphProto) -> None:
    """Undoes what tracing did: it moved the statistics, and may have merged equal weights."""
    state = model.state_dict()

    def read(name: str, kind: int) -> onnx.TensorProto:
        value = state[name].contiguous()
        data = value.reshape(-1).view(torch.uint8).numpy().tobytes()
        return onnx.TensorProto(name=name, dims=value.shape, data_type=kind, raw_data=data)

    buffers = {name for name, _ in model.named_buffers()}
    kinds = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for tensor in graph.initializer:
        if tensor.name in buffers and tensor.name in state:
            tensor.CopyFrom(read(tensor.name, tensor.data_type))
    for node in list(graph.node):
        if node.op_type != "Identity" or not {*node.input, *node.output} <= state.keys():
            continue
        if state[node.input[0]].data_ptr() != state[node.output[0]].data_ptr():
            graph.initializer.append(read(node.output[0], kinds[node.input[0]]))
            graph.node.remove(node)


def _wrap(model: torch.nn.Module, call: Call, *, trains: bool) -> torch.nn.Module:
    """A module with the same state under the same names, which takes and gives only tensors."""

    def forward(*given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with KeepTrainingSemantics(keeps_gradients=trains):
            return tuple(call(*given).values())

    shell = torch.nn.Module()
    for part in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "training"):
        vars(shell)[part] = vars(model)[part]
    shell.forward = forward
    return shell


def _export(
    model: torch.nn.Module, call: Call, names: Names, path: Path, *, trains: bool
) -> Exported:
    input_names = _choose("input_names", names.inputs, list(call.inputs))
    inputs = dict(zip(input_names, call.inputs.values(), strict=True))
    with _restoring(model) as changed:
        results = call.run_example()
    if trains:
        _refuse_custom_gradients(results.values())
    own = [f"{name}_output" if name in inputs else name for name in results]
    outputs = _choose("output_names", names.outputs, own)
    axes = _find_batch_axes(inputs) if names.dynamic_axes is None else names.dynamic_axes
    if unknown := axes.keys() - {*inputs, *outputs}:
        raise Error(f"dynamic_axes names {min(unknown)!r}, but the inputs are {', '.join(inputs)}")
    with _restoring(model):
        torch.onnx.export(
            _wrap(model, call, trains=trains),
            tuple(x.clone() for x in inputs.values()),
            path,
            input_names=input_names,
            output_names=outputs,
            dynamic_axes={name: dict(own) for name, own in axes.items()},
            dynamo=False,
            opset_version=_NEWEST_TRACED_OPSET,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
        )

    proto = onnx.load(path, load_external_data=False)
    _mark_stopped_gradients(proto.graph)
    _restore_state(model, proto.graph)
    contents = proto.SerializeToString()
    is_split = any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer))
    if is_split:
        path.write_bytes(contents)
    evaluated = _evaluate(model, call)
    expected = zip(outputs, evaluated, strict=True) if len(evaluated) == len(outputs) else ()
    return Exported(
        os.fsencode(path if is_split else f"<{type(model).__name__}>"),
        None if is_split else contents,
        _list_frozen(model, proto.graph),
        [
            f"the module's forward changes its buffer {name!r}, which stays constant here"
            for name in sorted({*changed} - _list_statistics(model))[:1]
        ],
        inputs,
        {name: x for name, x in expected if x is not None},
    )


@contextlib.contextmanager
def export(
    original: torch.nn.Module, example: Any, names: Names, *, trains: bool, samples: bool
) -> Iterator[Exported]:
    """`samples` asks for dropout without training. It changes no module and no generator."""
    with tempfile.TemporaryDirectory(prefix="dropforge-") as folder:
        try:
            with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
                # These are about the exporter itself. One about the model is a TracerWarning.
                for category in (DeprecationWarning, FutureWarning, UserWarning):
                    warnings.simplefilter("ignore", category)
                model = _copy_module(original)
                _set_mode(model, trains=trains, samples=samples)
                path = Path(folder, "model.onnx")
                exported = _export(model, Call(model, example), names, path, trains=trains)
        except Error:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise Error(
                f"PyTorch cannot export this {type(original).__name__}: {reason}"
            ) from error
        yield exported
