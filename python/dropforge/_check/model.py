"""Loads the model for a check, and makes it mean what the compiler's options made it mean."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data

from .._diagnostics import Error
from .._request import Request
from .._values import read_arrays
from .graph import list_subgraphs, walk_model

WEIGHT_OPTIONS = ("weights", "lora", "lora_rank", "lora_alpha", "lora_dropout")
"""The options that change the weights, which the loaded model already has."""
_INLINE_BYTES = 4096
"""Smaller tensors stay in the model, since ONNX Runtime infers shapes from their values."""
_ALIGNMENT = 64


def load_model(request: Request, folder: Path) -> onnx.ModelProto:
    """The large tensors go to a file in `folder`, which all parts of the model can then share."""
    path = Path(os.fsdecode(request.path))
    model = _parse(path, request.contents)
    options = request.options
    weights = read_arrays(options["weights"]) if options["weights"] else {}
    if any(name.endswith(".lora_A") for name in weights):
        path = _deploy_adapters(request, folder)
        model = _parse(path, None)
    else:
        _replace_weights(model.graph, weights)
    if model.ir_version <= 3 or options["fix_defaults"]:
        _fix_defaults(model.graph, options["constants"])
        model.ir_version = max(model.ir_version, 4)
    if options["mode"] == "inference":
        _turn_off_dropout(model)
    if options["mode"] == "inference" or options["batch_norm"] == "running":
        _use_running_statistics(model)
    _move_tensors(model, path.parent, folder / "weights")
    # Only a new message gives back the memory of the tensors that moved.
    return onnx.load_model_from_string(model.SerializeToString())


def _parse(path: Path, contents: bytes | None) -> onnx.ModelProto:
    if contents is None and not path.is_file():
        raise Error(f"{path}: a check reads the model again, so it must be a regular file")
    try:
        if contents is None and path.suffix.lower() == ".onnxtxt":
            return onnx.parser.parse_model(path.read_text("utf-8-sig"))
        return onnx.load_model_from_string(path.read_bytes() if contents is None else contents)
    except (DecodeError, UnicodeError, onnx.parser.ParseError) as error:
        raise Error(f"the onnx package cannot read {path}: {error}", "check-failed") from error


def get_element_type(kind: onnx.TypeProto) -> str:
    """NumPy's name for the elements of a tensor, or of the tensors in a sequence or an optional."""
    if kind.HasField("tensor_type"):
        return str(helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type).name)
    wrapper = kind.optional_type if kind.HasField("optional_type") else kind.sequence_type
    return get_element_type(wrapper.elem_type)


def _deploy_adapters(request: Request, folder: Path) -> Path:
    """Have the compiler write the model with its new weights, since only it can place adapters."""
    options = {name: request.options[name] for name in WEIGHT_OPTIONS} | {"emit": "onnx"}
    path = folder / "adapted.onnx"
    if error := Request(request.path, request.contents, options).run(path).error:
        raise Error(error.text, error.code)
    return path


def _replace_weights(graph: onnx.GraphProto, weights: Mapping[str, NDArray[Any]]) -> None:
    for tensor in graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))


def _fix_defaults(graph: onnx.GraphProto, kept: Collection[str]) -> None:
    names = {tensor.name for tensor in graph.initializer if tensor.name not in kept}
    for value in [value for value in graph.input if value.name in names]:
        graph.input.remove(value)


def _turn_off_dropout(model: onnx.ModelProto) -> None:
    for node in walk_model(model):
        if node.op_type == "Dropout":
            del node.input[2:]


def _use_running_statistics(model: onnx.ModelProto) -> None:
    subgraphs = [subgraph for node in walk_model(model) for subgraph in list_subgraphs(node)]
    for body in (model.graph, *model.functions, *subgraphs):
        for node in [node for node in body.node if node.op_type == "BatchNormalization"]:
            for attribute in [x for x in node.attribute if x.name == "training_mode"]:
                node.attribute.remove(attribute)
            for old, new in zip(node.input[3:], node.output[1:], strict=False):
                if new:
                    body.node.append(helper.make_node("Identity", [old], [new]))
            del node.output[1:]


def _list_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in walk_model(model):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in list_subgraphs(node):
            yield from subgraph.initializer


def _read_bytes(tensor: onnx.TensorProto, folder: Path) -> bytes:
    """The compiler has accepted these paths. onnx's reader would refuse a model cache's links."""
    if not uses_external_data(tensor):
        return bytes(tensor.raw_data)
    place = ExternalDataInfo(tensor)
    with (folder / place.location).open("rb") as file:
        file.seek(place.offset or 0)
        return file.read(place.length)


def _move_tensors(model: onnx.ModelProto, source: Path, destination: Path) -> None:
    with destination.open("wb") as file:
        for tensor in _list_tensors(model):
            data = _read_bytes(tensor, source)
            if len(data) > _INLINE_BYTES:
                offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                tensor.raw_data = b""  # `set_external_data` insists on the field.
                set_external_data(tensor, destination.name, offset, file.write(data))
                tensor.ClearField("raw_data")
            elif uses_external_data(tensor):
                tensor.raw_data, tensor.data_location = data, onnx.TensorProto.DEFAULT
                del tensor.external_data[:]
