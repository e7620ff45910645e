"""From a PyTorch module to the ONNX model that means the same in the chosen mode."""

import copy
import glob
import inspect
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ._runtime import Error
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
    name: str
    """A name for messages, or else the path of a model too large to be passed as `contents`."""
    contents: bytes | None
    frozen: list[str]
    """Globs for the initializers that PyTorch would not train."""
    folder: tempfile.TemporaryDirectory[str]


def _flatten(name: str, value: Any, *, is_root: bool = False) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
        for key, item in (value if isinstance(value, Mapping) else value._asdict()).items():
            yield from _flatten(key if is_root else f"{name}.{key}", item)
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _flatten(f"{name}_{position}", item)


class _Call:
    """The example's arguments. Its tensors become inputs, and all else stays as it is."""

    def __init__(self, model: torch.nn.Module, example: Any) -> None:
        if example is None:
            raise Error("a PyTorch module needs example_inputs, as in compile(model, (image,))")
        self._forward = model.forward
        by_name = isinstance(example, Mapping)
        positional = () if by_name else example if isinstance(example, tuple) else (example,)
        try:
            bound = inspect.signature(model.forward).bind(*positional, **example if by_name else {})
        except TypeError as error:
            raise Error(f"example_inputs do not fit the module's forward: {error}") from error
        # One tensor that is given twice must still become two inputs.
        self._arguments = torch.utils._pytree.tree_map(self._copy, (bound.args, bound.kwargs))
        bound = inspect.signature(model.forward).bind(*self._arguments[0], **self._arguments[1])
        named = {**bound.arguments, **bound.kwargs}
        self.inputs = {id(x): (name, x) for name, x in _flatten("", named, is_root=True)}

    @staticmethod
    def _copy(value: Any) -> Any:
        is_array = hasattr(value, "__dlpack__")
        return torch.as_tensor(value).detach().cpu().clone() if is_array else value

    def __call__(self, *tensors: torch.Tensor) -> list[tuple[str, torch.Tensor]]:
        given = dict(zip(self.inputs, tensors, strict=True))
        args, kwargs = torch.utils._pytree.tree_map(lambda x: given.get(id(x), x), self._arguments)
        return list(_flatten("output", self._forward(*args, **kwargs), is_root=True))


def _prepare(model: torch.nn.Module, *, trains: bool, has_live_dropout: bool) -> torch.nn.Module:
    """A copy, since tracing moves running statistics."""
    model = copy.deepcopy(getattr(model, "_orig_mod", model)).cpu()
    if not (trains and model.training):  # In a model that trains, layers in eval() stay so.
        model.train(has_live_dropout)
    for layer in model.modules():
        if isinstance(layer, _BATCH_NORM) and not trains:
            layer.eval()
    return model


def _choose(what: str, given: Sequence[str] | None, own: list[str]) -> list[str]:
    if given is not None and (isinstance(given, str) or len(given) != len(own)):
        raise Error(f"{what} must have a name for each of {', '.join(own)}, but is {given!r}")
    return own if given is None else list(given)


def _find_batch_axes(inputs: Mapping[str, torch.Tensor]) -> dict[str, dict[int, str]]:
    sizes = {name: x.shape[0] for name, x in inputs.items() if x.ndim > 0}
    batch = next(iter(sizes.values()), None)
    return {name: {0: "batch"} for name, size in sizes.items() if size == batch}


def _list_frozen(model: torch.nn.Module, graph: onnx.GraphProto) -> list[str]:
    """Freezing a running statistic would stop it from moving."""
    kept = {id(x) for x in model.parameters() if x.requires_grad}
    for layer in model.modules():
        if isinstance(layer, _BATCH_NORM):
            kept |= {id(x) for x in layer.buffers()}
    state = (*model.named_parameters(remove_duplicate=False), *model.named_buffers())
    names = {name for name, x in state if id(x) in kept}
    return [glob.escape(x.name) for x in graph.initializer if x.name not in names]


def _mark_stopped_gradients(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if f"{node.domain}::{node.op_type}" == STOP_GRADIENT:
            node.domain, node.op_type = "", "Identity"
            node.metadata_props.add(key="dropforge.stop_gradient")


def _trace(model: torch.nn.Module, call: _Call, names: Names, path: Path, *, trains: bool) -> None:
    own_names, tensors = zip(*call.inputs.values(), strict=True)
    inputs = dict(zip(_choose("input_names", names.inputs, list(own_names)), tensors, strict=True))
    axes = _find_batch_axes(inputs) if names.dynamic_axes is None else names.dynamic_axes
    statistics = [(x, x.clone()) for x in model.buffers()]

    def restore_buffers() -> None:
        for buffer, old in statistics:
            buffer.copy_(old)

    def forward(*given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with KeepTrainingSemantics(keeps_gradients=trains):
            return tuple(value for _, value in call(*given))

    outputs = _choose("output_names", names.outputs, [name for name, _ in call(*tensors)])
    if unknown := axes.keys() - {*inputs, *outputs}:
        raise Error(f"dynamic_axes names {min(unknown)!r}, but the inputs are {', '.join(inputs)}")
    restore_buffers()
    model.forward = forward
    torch.onnx.export(
        model,
        tensors,
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: dict(own) for name, own in axes.items()},
        dynamo=False,
        opset_version=_NEWEST_TRACED_OPSET,
        training=torch.onnx.TrainingMode.PRESERVE,
        do_constant_folding=False,
    )
    restore_buffers()


def _restore_state(model: torch.nn.Module, graph: onnx.GraphProto) -> None:
    """Undoes what tracing did: it moved the statistics, and may have merged equal weights."""
    state = model.state_dict()

    def read(name: str) -> onnx.TensorProto:
        return onnx.numpy_helper.from_array(state[name].numpy(), name)

    buffers = {name for name, _ in model.named_buffers()}
    for tensor in graph.initializer:
        if tensor.name in buffers and tensor.name in state:
            tensor.CopyFrom(read(tensor.name))
    for node in list(graph.node):
        if node.op_type != "Identity" or not {*node.input, *node.output} <= state.keys():
            continue
        if state[node.input[0]].data_ptr() != state[node.output[0]].data_ptr():
            graph.initializer.append(read(node.output[0]))
            graph.node.remove(node)


def export(
    original: torch.nn.Module, example: Any, names: Names, *, trains: bool, has_live_dropout: bool
) -> Exported:
    """Leaves the module, and PyTorch's generator, as they were."""
    folder = tempfile.TemporaryDirectory(prefix="dropforge-")
    path = Path(folder.name, "model.onnx")
    label = type(original).__name__
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
            # These are about the exporter itself. One about the model is a TracerWarning.
            for category in (DeprecationWarning, FutureWarning, UserWarning):
                warnings.simplefilter("ignore", category)
            model = _prepare(original, trains=trains, has_live_dropout=has_live_dropout)
            _trace(model, _Call(model, example), names, path, trains=trains)
    except Error:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise Error(f"PyTorch cannot export this {label}: {reason}") from error

    proto = onnx.load(path, load_external_data=False)
    _mark_stopped_gradients(proto.graph)
    if trains:
        _restore_state(model, proto.graph)
    frozen = _list_frozen(model, proto.graph)
    if any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
        path.write_bytes(proto.SerializeToString())
        return Exported(str(path), None, frozen, folder)
    return Exported(f"<{label}>", proto.SerializeToString(), frozen, folder)
