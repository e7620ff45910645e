"""From a PyTorch module to the ONNX model that means the same in the chosen mode."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import ir
from torch import Tensor

from .._diagnostics import Error
from . import graph_edits, limits
from .call import Call
from .symbolic_axes import export_with_axes
from .translation import translate

_LARGEST_MESSAGE = 2**31 - 2**27
"""How many bytes of weights fit in one protobuf message, beside the nodes."""
_Norm = torch.nn.modules.batchnorm._NormBase


@dataclass(frozen=True)
class Names:
    """The user's choice of names and symbolic axes. None means the default."""

    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    dynamic_axes: Mapping[str, Mapping[int, str]] | None


@dataclass(frozen=True)
class Loss:
    kind: str
    """As the `loss` option has it."""
    position: int
    """The position of the output that the loss reads."""
    class_axis: int
    label_smoothing: float
    class_weights: Tensor | None


@dataclass(frozen=True)
class Exported:
    """An exported model, with what is needed to compare it with its PyTorch module."""

    proto: onnx.ModelProto
    model: torch.nn.Module
    """The copy that was traced."""
    call: Call
    inputs: dict[str, Tensor]
    axes: Mapping[str, Mapping[int, str]]
    outputs: dict[str, str]
    """The graph's name for each of the call's outputs."""
    loss: Loss | None
    parameters: list[str]
    """The initializers that autograd gives a gradient of the loss."""
    statistics: set[str]
    """The names of BatchNorm's running statistics, and of the other buffers that training moves."""
    fixed_symbols: list[str]
    """The symbols that the export has fixed at the example's sizes, although PyTorch does not."""


def _copy_module(model: torch.nn.Module) -> torch.nn.Module:
    """A deep copy. Plain `deepcopy` refuses lazy buffers, and pruned or normalised weights."""
    for name, layer in model.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):
            what = f"the layer {name!r}" if name else "the module"
            raise Error(f"give {what} as it was before TorchScript, or export it to ONNX yourself")
    values = (value for layer in model.modules() for value in vars(layer).values())
    computed = {id(x): x.detach() for x in values if isinstance(x, Tensor) and not x.is_leaf}
    buffers = (x for x in model.buffers() if torch.nn.parameter.is_lazy(x))
    computed |= {id(x): type(x)(dtype=x.dtype) for x in buffers}
    return copy.deepcopy(getattr(model, "_orig_mod", model), computed).cpu()


def _set_mode(model: torch.nn.Module, options: Mapping[str, Any]) -> None:
    trains = options["mode"] == "training"
    if not (trains and model.training):  # In a model that trains, layers in eval() stay so.
        model.train(trains or options["dropout"] == "always")
    for layer in model.modules():
        if isinstance(layer, limits.BatchNorm) and options.get("batch_norm") in (
            "batch",
            "running",
        ):
            layer.train(options["batch_norm"] == "batch")
        elif isinstance(layer, _Norm) and not trains:
            layer.eval()


def _initialize_lazy_layers(model: torch.nn.Module, call: Call) -> None:
    """Gives them the weights that a first call would, but moves no running statistics."""

    def list_lazy() -> list[str]:
        state = (*model.named_parameters(), *model.named_buffers())
        return [name for name, x in state if torch.nn.parameter.is_lazy(x)]

    if not list_lazy():
        return
    norms = {x: x.training for x in model.modules() if isinstance(x, _Norm)}
    for norm in norms:
        norm.eval()
    with torch.no_grad():
        call.run_example()
    for norm, mode in norms.items():
        norm.train(mode)
    if left := list_lazy():
        raise Error(
            f"{left[0]!r} is uninitialized, since the example does not reach its lazy layer; "
            "call that layer once, or remove it"
        )


def _choose(what: str, given: Sequence[str] | None, own: list[str]) -> list[str]:
    if given is not None and (isinstance(given, str) or len(given) != len(own)):
        raise Error(f"{what} must have a name for each of {', '.join(own)}, but is {given!r}")
    return own if given is None else list(given)


def _find_batch_axes(inputs: Mapping[str, Tensor]) -> dict[str, dict[int, str]]:
    sizes = {name: x.shape[0] for name, x in inputs.items() if x.ndim > 0}
    batch = next(iter(sizes.values()), None)
    return {name: {0: "batch"} for name, size in sizes.items() if size == batch}


def _find_loss(options: Mapping[str, Any], outputs: list[str]) -> Loss | None:
    if not (kind := options.get("loss")):
        return None
    name = kind.removeprefix("output:") if kind.startswith("output:") else outputs[0]
    if name not in outputs:
        known = ", ".join(map(repr, outputs))
        raise Error(f"the loss names the output {name!r}, but the module has {known}")
    axis, weights = options["class_axis"], options["class_weights"]
    return Loss(
        kind,
        outputs.index(name),
        -1 if axis is None else axis,
        options["label_smoothing"] or 0.0,
        None if weights is None else torch.tensor(weights.tolist(), dtype=torch.float64),
    )


def _name_parameters(model: torch.nn.Module, leaves: set[Tensor], graph: ir.Graph) -> list[str]:
    """The initializers' names for the `leaves`."""
    names = [name for name, x in model.named_parameters() if x in leaves and x.numel() > 0]
    if lost := [name for name in names if name not in graph.initializers]:
        raise Error(
            f"the parameter {lost[0]!r} gets a gradient in PyTorch, but the export has lost it"
        )
    return names


def _serialize(model: ir.Model, path: Path) -> onnx.ModelProto:
    """Weights that are too large for one message go to a file beside `path`."""
    if sum(x.const_value.nbytes for x in model.graph.initializers.values()) > _LARGEST_MESSAGE:
        ir.save(model, path, external_data="weights.bin")
        return onnx.load(path, load_external_data=False)
    proto: onnx.ModelProto = ir.to_proto(model)
    return proto


def _export(
    model: torch.nn.Module, call: Call, names: Names, options: Mapping[str, Any], path: Path
) -> Exported:
    input_names = _choose("input_names", names.inputs, list(call.inputs))
    inputs = dict(zip(input_names, call.inputs.values(), strict=True))
    results, moving = limits.run_example(model, call, trains=bool(options.get("loss")))
    if not results:
        raise Error("the module's forward must return a tensor")
    own = [f"{name}_output" if name in inputs else name for name in results]
    outputs = _choose("output_names", names.outputs, own)
    axes = _find_batch_axes(inputs) if names.dynamic_axes is None else names.dynamic_axes
    if unknown := axes.keys() - {*inputs, *outputs}:
        raise Error(f"dynamic_axes names {min(unknown)!r}, but the inputs are {', '.join(inputs)}")
    if len({*inputs, *outputs}) < len(input_names) + len(outputs):
        raise Error(f"the inputs and outputs need distinct names, but have {input_names + outputs}")
    loss = _find_loss(options, outputs)
    leaves = limits.find_leaves(list(results.values())[loss.position]) if loss else set()
    renamed = dict(zip(results, outputs, strict=True))
    del results  # Their autograd graph holds all the activations.

    own_axes = [axes.get(name, {}) for name in inputs]
    exported, fixed = export_with_axes(
        model, call, own_axes, moving, lambda program: translate(program, input_names, outputs)
    )
    graph_edits.merge_tied_weights(exported.graph, model)
    limits.refuse_lost_updates(moving, graph_edits.list_updates(exported.graph))
    graph_edits.connect_state(exported.graph, len(outputs))
    graph_edits.name_axes(exported.graph, axes)
    parameters = _name_parameters(model, leaves, exported.graph)
    statistics = limits.list_statistics(model) | set(moving)
    proto = _serialize(exported, path)
    return Exported(proto, model, call, inputs, axes, renamed, loss, parameters, statistics, fixed)


def export(
    original: torch.nn.Module, example: Any, names: Names, options: Mapping[str, Any], folder: Path
) -> Exported:
    """Exports a copy of `original`, and leaves it and PyTorch's random state unchanged.

    Weights of over 2 GiB are written to `folder` as external data.
    """
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            model = _copy_module(original)
            call = Call(model, example)
            _set_mode(model, options)
            _initialize_lazy_layers(model, call)
            _set_mode(model, options)  # A lazy BatchNorm has only now become a BatchNorm.
            if options.get("loss"):
                limits.refuse_gradient_hooks(original)
                limits.refuse_cumulative_averages(model)
                if options["lora"]:  # An adapter's gradient passes through frozen layers too.
                    for parameter in model.parameters():
                        parameter.requires_grad_(parameter.is_floating_point())
            else:
                model.requires_grad_(False)
            return _export(model, call, names, options, folder / "model.onnx")
    except Error:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise Error(f"PyTorch cannot export this {type(original).__name__}: {reason}") from error
