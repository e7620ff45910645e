"""Dropforge as an ONNX back end, as `onnx.backend.test` and other tools expect one.

A model is compiled once where it can be. If its structure depends on the inputs' values or shapes,
or it takes sequences, a specialised module is compiled for each such choice, and the last few are
kept. The compiler's fix-its say which inputs to specialise on.
"""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.backend import base

import dropforge

from ._sequences import assemble_output, is_sequence
from ._values import to_dense

Feed = dict[str, NDArray[Any]]

_MAX_MODULES = 16
_DEVICES = ("CPU", "CUDA")


def _declare(name: str, array: NDArray[Any]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape)


def _with_tensor_inputs(
    model: onnx.ModelProto, lengths: Mapping[str, int | None], feed: Feed
) -> Any:
    """A copy of `model` that takes only tensors.

    Each input in `lengths` is computed by a node instead: a sequence of that length from one new
    input for each item, or an empty optional for a length of None.
    """
    if not lengths:
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.input[:]
    copy.graph.input.extend(value for value in model.graph.input if value.name not in lengths)
    for name, length in lengths.items():
        items = [f"{name}[{index}]" for index in range(length or 0)]
        copy.graph.input.extend(_declare(item, feed[item]) for item in items)
        op = "Optional" if length is None else "SequenceConstruct" if items else "SequenceEmpty"
        copy.graph.node.append(helper.make_node(op, items, [name]))
    return copy


class PreparedModel(base.BackendRep):
    """A model with the modules that have been compiled for it so far."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model = model
        self._options = dict(options)
        self._session_options = {
            name: self._options.pop(name) for name in ("threads", "seed") if name in options
        }
        self._types = {value.name: value.type for value in model.graph.input}
        self._defaults = {tensor.name: tensor for tensor in model.graph.initializer}
        self._required = [name for name in self._types if name not in self._defaults]
        # What the modules are specialised on: the values of these inputs, and maybe all shapes.
        self._constants: set[str] = set()
        self._fixes_shapes = False
        self._sessions: dict[Hashable, dropforge.Session] = {}
        if all(kind.HasField("tensor_type") for kind in self._types.values()):
            try:
                self._sessions[(), (), ()] = self._compile({}, {})
            except dropforge.Error as error:
                if not self._apply(error.fixes):
                    raise

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the graph's order, a mapping by name, or a single array."""
        if kwargs:
            raise dropforge.Error(f"run takes no options, but is given {', '.join(kwargs)}")
        feed: Feed = {}
        lengths: dict[str, int | None] = {}
        given = self._name_inputs(inputs)
        if missing := [name for name in self._required if name not in given]:
            raise dropforge.Error(f"the input {missing[0]!r} is missing")
        for name, value in given.items():
            if value is None:
                lengths[name] = None
            elif name in self._types and is_sequence(self._types[name]):
                if not isinstance(value, list | tuple):
                    raise dropforge.Error(f"the input {name!r} is a sequence, so give a list")
                lengths[name] = len(value)
                feed |= {f"{name}[{at}]": to_dense(name, item) for at, item in enumerate(value)}
            else:
                feed[name] = to_dense(name, value)

        while True:
            try:
                session = self._find_session(lengths, feed)
                arrays = session.run(None, {n: feed[n] for n in feed if n not in self._constants})
                break
            except dropforge.Error as error:
                if not self._apply(error.fixes):
                    raise
        results = dict(zip((spec.name for spec in session.get_outputs()), arrays, strict=True))
        outputs = self._model.graph.output
        named: Any = base.namedtupledict("Outputs", [output.name for output in outputs])
        values = (
            assemble_output(
                x.name,
                results,
                is_sequence=is_sequence(x.type),
                is_optional=x.type.HasField("optional_type"),
            )
            for x in outputs
        )
        return named(*values)  # type: ignore[no-any-return]

    def _name_inputs(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = list(inputs) if isinstance(inputs, Sequence) else [inputs]
        if len(values) not in (len(self._required), len(self._types)):
            raise dropforge.Error(
                f"the model takes {len(self._required)} inputs, not {len(values)}"
            )
        names = self._required if len(values) == len(self._required) else list(self._types)
        return dict(zip(names, values, strict=True))

    def _find_session(self, lengths: Mapping[str, int | None], feed: Feed) -> dropforge.Session:
        """The session that is specialised for `feed`, from a cache of the most recently used."""
        unfed = (self._constants & self._defaults.keys()) - feed.keys()
        feed = feed | {name: numpy_helper.to_array(self._defaults[name]) for name in unfed}
        arrays = sorted(feed.items())
        key = (
            tuple(sorted(lengths.items())),
            tuple(
                (name, array.dtype, array.shape)
                for name, array in arrays
                if self._fixes_shapes or name in self._constants or name not in self._types
            ),
            tuple((name, array.tobytes()) for name, array in arrays if name in self._constants),
        )
        is_known = key in self._sessions
        self._sessions[key] = self._sessions.pop(key) if is_known else self._compile(lengths, feed)
        if len(self._sessions) > _MAX_MODULES:
            del self._sessions[next(iter(self._sessions))]
        return self._sessions[key]

    def _compile(self, lengths: Mapping[str, int | None], feed: Feed) -> dropforge.Session:
        shapes = {name: array.shape for name, array in feed.items() if self._fixes_shapes}
        constants = {name: array for name, array in feed.items() if name in self._constants}
        model = _with_tensor_inputs(self._model, lengths, feed)
        module = dropforge.compile(model, shapes=shapes, constants=constants, **self._options)
        return dropforge.Session(module, **self._session_options)

    def _apply(self, fixes: Iterable[dropforge.FixIt]) -> bool:
        """Specialise later modules as the `fixes` suggest. Return whether that changes anything."""
        before = len(self._constants), self._fixes_shapes
        for fix in fixes:
            if fix.option == "constants":
                self._constants |= self._types.keys() & fix.values
            self._fixes_shapes |= fix.option in ("dims", "shapes")
        return (len(self._constants), self._fixes_shapes) != before


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """The keywords are those of `dropforge.compile`, and a session's `threads` and `seed`."""
        if device not in _DEVICES:
            raise dropforge.Error(f"the device must be 'CPU' or 'CUDA', but is {device!r}")
        # ONNX's test runner passes a test's tolerances on.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(model, options if device == "CPU" else {"target": "cuda"} | options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names. `opset_version` is optional."""
        names = list(filter(None, node.input))
        if len(inputs) != len(names):
            raise dropforge.Error(f"the node takes {len(names)} inputs, not {len(inputs)}")
        feed = dict(zip(names, map(np.asarray, inputs), strict=True))
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph(
            [node], "node", [_declare(*item) for item in feed.items()], outputs
        )
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(
            feed
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device == "CUDA" and _has_gpu())


@functools.cache
def _has_gpu() -> bool:
    try:
        Backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.float32(1)], "CUDA")
    except dropforge.Error:
        return False
    return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
