"""From PyTorch code to ONNX in two steps, `capture` and `to_onnx`, with PyTorch's exporter.

`torch.onnx.export` builds its tables of ops anew in each call, which takes longer than exporting a
small model. So `to_onnx` runs the same passes itself, on tables that are built once.
"""

import contextlib
import functools
import io
import logging
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import onnx
import torch
from onnxscript import ir, version_converter
from torch.export import ExportedProgram, exported_program
from torch.export.graph_signature import OutputKind, OutputSpec
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.onnx._internal.exporter import _core, _decomp, _fx_passes, _registration

from .._diagnostics import Error
from . import naming
from .onnx_ops import TRANSLATIONS
from .reference import scratch_attributes
from .size_checks import exact_slices
from .trace_checks import NeedsValues, Site, fill_parameters
from .tracing import Tracing

_OPSET = 20
_Table = dict[Any, Callable[..., Any]]


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Keeps the exporter off the terminal. What the module itself says, an eager run shows."""
    level, discarded = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(discarded),
            contextlib.redirect_stderr(discarded),
            exact_slices(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _wrap(model: torch.nn.Module, forward: Callable[..., Any]) -> torch.nn.Module:
    """A module with the same state under the same names, and another `forward`."""
    shell = torch.nn.Module()
    for part in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "training"):
        vars(shell)[part] = vars(model)[part]
    shell.forward = forward
    return shell


def capture(
    model: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    symbolic_axes: Sequence[Sequence[int]] | None = None,
    *,
    call: Callable[..., Sequence[torch.Tensor]] | None = None,
    logged: Container[Site] = (),
    moving: Sequence[str] = (),
) -> ExportedProgram:
    """Records `model(*inputs)`, or `call(*inputs)`, which must give a sequence of tensors.

    The program's gradients are autograd's for the tensors that require one. `symbolic_axes` lists
    the axes of each input whose sizes may vary. Such a size stays fixed if it is 0 or 1 in `inputs`
    or if an op needs it so. `logged` has the lines whose `.item()` needs no check, and `moving`
    names the buffers that training updates.
    """

    def forward(*given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        fill_parameters(model, parameters)
        return Tracing(model, logged, moving).run(call or model, given)

    def export() -> ExportedProgram:
        with _exporting(), scratch_attributes(model):
            shell = _wrap(model, forward)
            return torch.export.export(shell, tuple(inputs), dynamic_shapes=shapes, strict=False)

    parameters = dict(model.named_parameters())
    axes = symbolic_axes or [()] * len(inputs)
    shapes = (tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes),)
    with contextlib.suppress(NeedsValues, GuardOnDataDependentSymNode):
        return export()
    # Computing the example's values alongside costs a copy of the weights, so it is not the rule.
    with torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True):
        return export()


@functools.cache
def _build_registry() -> _registration.ONNXRegistry:
    """The ops that have a translation."""
    registry = _registration.ONNXRegistry.from_torchlib(_OPSET)
    for target, translation in TRANSLATIONS.items():
        registry.functions.pop(getattr(target, "_name", target), None)
        registry.register_op(target, translation)
    return registry


@functools.cache
def _build_decompositions() -> tuple[_Table, _Table]:
    """What becomes of each op that PyTorch defines by other ops, and of each further op."""
    translated = set(_decomp.get_onnx_implemented_overloads(_build_registry()))
    table = _decomp.create_onnx_friendly_decomposition_table(translated)
    composites, others = exported_program._split_decomp_table_to_cia_and_python_decomp(table)
    return composites, others


def _decompose(program: ExportedProgram) -> ExportedProgram:
    """As `run_decompositions`, which spends most of its time on ops that the program lacks."""
    composites, others = _build_decompositions()
    used, registry = {node.target for node in program.graph.nodes}, _build_registry()
    return exported_program._decompose_exported_program(
        program,
        cia_to_decomp={
            x: y for x, y in composites.items() if x in used or registry.is_registered(x)
        },
        python_decomp_table=others,
        joint_loss_index=None,
        decompose_custom_triton_ops=False,
    )


def _refuse_op(node: torch.fx.Node, reason: str) -> Error:
    """Names the op, and the one that it was decomposed from."""
    name, original = str(node.target), str(node.meta.get("original_aten", node.target))
    part = "" if original == name else f", a part of {original}"
    return Error(f"PyTorch's exporter cannot translate the op {name}{part}: {reason}")


def _drop_zero_biases(graph: ir.Graph) -> None:
    """The exporter gives a bias of zeros to each convolution that has none."""
    for node in graph:
        if node.op_type in ("Conv", "ConvTranspose") and not any(node.meta["node"].args[2:3]):
            node.resize_inputs(2)


def _lower(program: ExportedProgram) -> ir.Model:
    """The graph's outputs are the program's, followed by the new values of what it changes."""
    registry, program = _build_registry(), _decompose(program)
    _fx_passes.remove_assertion_nodes(program.graph_module).graph.eliminate_dead_code()
    _fx_passes.insert_type_promotion_nodes(program.graph_module)
    for node in program.graph.nodes:
        if node.op == "call_function" and not registry.is_registered(node.target):
            raise _refuse_op(node, "it has no ONNX form")
    specs = program.graph_signature.output_specs
    changed = [spec for spec in specs if spec.kind != OutputKind.USER_OUTPUT]
    specs[:] = [
        *(spec for spec in specs if spec.kind == OutputKind.USER_OUTPUT),
        *(OutputSpec(OutputKind.USER_OUTPUT, spec.arg, None) for spec in changed),
    ]
    try:
        model = _core._exported_program_to_onnx_program(program, registry=registry).model
    except torch.onnx.OnnxExporterError as error:
        failed = (x for x in program.graph.nodes if f"node {x.format_node()}." in str(error))
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if (node := next(failed, None)) is None:
            raise
        raise _refuse_op(node, str(cause).partition("\n")[0]) from error
    _drop_zero_biases(model.graph)
    version_converter.convert_version(model, _OPSET)
    model.meta["changed"] = [spec.target for spec in changed]
    return model


def translate(
    program: ExportedProgram, input_names: Sequence[str], output_names: Sequence[str]
) -> ir.Model:
    """As `to_onnx`, but the model still shares its weights with the program."""
    with _exporting():
        model = _lower(program)
    renamed = dict(zip(program.graph_signature.user_inputs, input_names, strict=True))
    changed = [f"{renamed.get(name, name)}.next" for name in model.meta["changed"]]
    naming.name_graph(model.graph, input_names, [*output_names, *changed])
    return model


def to_onnx(
    program: ExportedProgram, input_names: Sequence[str], output_names: Sequence[str]
) -> onnx.ModelProto:
    """Translates what `capture` recorded. Parameters and buffers keep their names.

    Each buffer or input `x` that the program changes adds an output `x.next`, after the others.
    """
    proto: onnx.ModelProto = ir.to_proto(translate(program, input_names, output_names))
    return proto
