"""The model under check, whose parts can be run on either side."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from .._diagnostics import Error
from .._request import Request
from .._sequences import Value, assemble_output
from .file_session import FileSession
from .graph import Graph, Node
from .model import WEIGHT_OPTIONS
from .reference import Reference
from .tolerance import EXACT, PRECISIONS, Precision

Values = Mapping[str, Value]
Arrays = Mapping[str, NDArray[Any]]

_RANDOM_OP = re.compile("Random|Bernoulli|Multinomial|Dropout")
_QUANTIZING_OP = re.compile("^(Dynamic)?Quantize|^Q[A-Z]|NBits$|Bnb4$")
_PRODUCT_OP = re.compile("MatMul|Gemm|Conv|Einsum|Attention|LSTM|GRU|RNN")
_HALVES = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}


def run_module(session: FileSession, feed: Arrays, like: Values) -> dict[str, Value]:
    """The outputs that `like` names. Those that are sequences there are sequences here."""
    results = dict(zip(session.get_output_names(), session.run_as_file(feed), strict=True))
    return {
        name: assemble_output(name, results, is_sequence=isinstance(x, list), is_optional=x is None)
        for name, x in like.items()
    }


def is_random(graph: Graph, nodes: Iterable[Node]) -> bool:
    """Whether the nodes may draw random numbers."""
    return any(_RANDOM_OP.search(node.op_type) for node in graph.expand(nodes))


def is_quantizing(graph: Graph, nodes: Iterable[Node]) -> bool:
    return any(_QUANTIZING_OP.search(node.op_type) for node in graph.expand(nodes))


@dataclass(frozen=True)
class Subject:
    graph: Graph
    folder: Path
    """It holds the model's weights."""
    options: Mapping[str, Any]
    session: FileSession
    feed: Arrays
    """The inputs as the module takes them."""
    inputs: Values
    """The same as ONNX Runtime takes them, with those that the module has as constants."""

    def find_precision(self, nodes: Sequence[Node]) -> Precision:
        """The coarsest rounding inside the nodes, which their operands' types do not show."""
        options, inner = self.options, list(self.graph.expand(nodes))
        names = {_HALVES.get(x.i) for node in inner for x in node.attribute if x.name == "to"}
        if options["quantize"] and any(node.op_type == "Gather" for node in inner):
            names.add("int8")
        if any(_PRODUCT_OP.search(node.op_type) for node in inner):
            names |= {options["quantize"], "float16" if options["tf32"] else None}
            names |= {options["precision"]} - {"float32"}
            names.add("int8" if is_quantizing(self.graph, nodes) else None)
        return max((PRECISIONS[name] for name in names if name), default=EXACT)

    def open_reference(self, outputs: Sequence[str], given: Arrays | None = None) -> Reference:
        """Computes `outputs` in ONNX Runtime, from the inputs and tensors like the `given` ones."""
        declared = self._list_inputs()
        for name, x in (given or {}).items():
            element_type = helper.np_dtype_to_tensor_dtype(x.dtype)
            declared.append(helper.make_tensor_value_info(name, element_type, x.shape))
        return Reference(self.graph.extract(outputs, declared), self.folder, self.session.threads)

    def run_probe(self, like: Values) -> dict[str, Value]:
        """Compiles and runs a module that has the outputs of `like`, and is otherwise the same."""
        model = self.graph.extract(list(like), self._list_inputs())
        # Unused inputs stay, since the options may name them or their sizes.
        used = {value.name for value in model.graph.input}
        model.graph.input.extend(x for x in self._list_inputs() if x.name not in used)
        # The loaded model has the replaced weights, and the probe may lack the states' outputs.
        options = {**self.options, **dict.fromkeys(WEIGHT_OPTIONS), "state": None}
        path, module = self.folder / "probe.onnx", self.folder / "probe.so"
        path.write_bytes(model.SerializeToString())
        if error := Request(os.fsencode(path), None, options).run(module).error:
            raise Error(error.text.removeprefix(f"{path}: "), error.code, error.node)
        session = FileSession(module, self.session.threads, self.session.seed)
        return run_module(session, self.feed, like)

    def _list_inputs(self) -> list[onnx.ValueInfoProto]:
        return [value for value in self.graph.model.graph.input if value.name in self.inputs]
