"""From a PyTorch module to the ONNX model that means the same in the chosen mode."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from .._diagnostics import Error
from . import graph_edits, limits
from .call import Call
from .logged import find_logged_items
from .reference import scratch_state
from .trace_checks import Site
from .tracing import Tracing

_NEWEST_TRACED_OPSET = 20
_Norm = torch.nn.modules.batchnorm._NormBase

_IRRELEVANT_WARNINGS = (
    # These are about the exporter, and about options that the user did not choose.
    "You are using the legacy TorchScript-based ONNX export",
    "The feature will be removed",
    "Setting `training` to something other than default is deprecated",
    # `indexing_ops` wraps negative indices before the exporter sees them.
    "Exporting aten::index operator of advanced indexing",
    "Exporting aten::index operator with indices of type Byte",
    # `verify` runs other batch sizes.
    "Exporting a model to ONNX with a batch_size other than 1",
    # Only a BatchNorm with momentum=None reads its counter, and that one is refused.
    "ONNX Preprocess - Removing mutation .*num_batches_tracked'",
    # This says that a norm uses the statistics of its input, which it should.
    "ONNX export mode is set to .* but operator '(batch|instance)_norm' is set to",
)
"""The exporter's warnings that say nothing about the result. All others reach the user."""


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
    """The names of BatchNorm's running statistics."""


def _copy_module(model: torch.nn.Module) -> torch.nn.Module:
    """A deep copy. Plain `deepcopy` refuses lazy buffers, and pruned or normalised weights."""
    if isinstance(model, torch.jit.ScriptModule):
        raise Error("give the module as it was before TorchScript, or export it to ONNX yourself")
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
    axis = options["class_axis"]
    return Loss(kind, outputs.index(name), -1 if axis is None else axis)


def _wrap(model: torch.nn.Module, call: Call, logged: set[Site]) -> torch.nn.Module:
    """A module with the same state under the same names, which takes and gives only tensors."""

    def forward(*given: Tensor) -> tuple[Tensor, ...]:
        tracing = Tracing(logged)
        with tracing:
            outputs = call(*given)
        return tracing.finish(list(outputs.values()))

    shell = torch.nn.Module()
    for part in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "training"):
        vars(shell)[part] = vars(model)[part]
    shell.forward = forward
    return shell


def _name_parameters(
    model: torch.nn.Module, leaves: set[Tensor], graph: onnx.GraphProto
) -> list[str]:
    """The initializers' names for the `leaves`. Of a tied weight's names, the graph has one."""
    stored = {tensor.name for tensor in graph.initializer}
    named = model.named_parameters(remove_duplicate=False)
    found = {name: x for name, x in named if x in leaves and name in stored}
    lost = leaves - set(found.values())
    for name, parameter in model.named_parameters():
        if parameter in lost and parameter.numel() > 0:
            raise Error(
                f"the parameter {name!r} gets a gradient in PyTorch, but the export has lost it"
            )
    return list(found)


def _export(
    model: torch.nn.Module, call: Call, names: Names, options: Mapping[str, Any], path: Path
) -> Exported:
    input_names = _choose("input_names", names.inputs, list(call.inputs))
    inputs = dict(zip(input_names, call.inputs.values(), strict=True))
    results = limits.run_stateless(model, call)
    if not results:
        raise Error("the module's forward must return a tensor")
    own = [f"{name}_output" if name in inputs else name for name in results]
    outputs = _choose("output_names", names.outputs, own)
    axes = _find_batch_axes(inputs) if names.dynamic_axes is None else names.dynamic_axes
    if unknown := axes.keys() - {*inputs, *outputs}:
        raise Error(f"dynamic_axes names {min(unknown)!r}, but the inputs are {', '.join(inputs)}")
    loss = _find_loss(options, outputs)
    leaves = limits.find_leaves(list(results.values())[loss.position]) if loss else set()
    renamed = dict(zip(results, outputs, strict=True))
    del results  # Their autograd graph holds all the activations.
    logged = find_logged_items(model, call)

    with scratch_state(model):
        torch.onnx.export(
            _wrap(model, call, logged),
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
    graph_edits.mark_nodes(proto.graph)
    graph_edits.restore_state(model, proto.graph)
    parameters = _name_parameters(model, leaves, proto.graph)
    statistics = limits.list_statistics(model)
    return Exported(proto, model, call, inputs, axes, renamed, loss, parameters, statistics)


def export(
    original: torch.nn.Module, example: Any, names: Names, options: Mapping[str, Any], folder: Path
) -> Exported:
    """Exports a copy of `original`, and leaves it and PyTorch's random state unchanged.

    Weights of over 2 GiB are written to `folder` as external data.
    """
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
            for message in _IRRELEVANT_WARNINGS:
                warnings.filterwarnings("ignore", message)
            model = _copy_module(original)
            call = Call(model, example)
            _set_mode(model, options)
            _initialize_lazy_layers(model, call)
            _set_mode(model, options)  # A lazy BatchNorm has only now become a BatchNorm.
            if options.get("loss"):
                limits.refuse_gradient_hooks(original)
                limits.refuse_cumulative_averages(model)
            else:
                model.requires_grad_(False)
            return _export(model, call, names, options, folder / "model.onnx")
    except Error:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise Error(f"PyTorch cannot export this {type(original).__name__}: {reason}") from error
