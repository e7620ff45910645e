"""Compiles a PyTorch module: exports it to ONNX, and refuses it unless the result agrees with it.

PyTorch's TorchScript exporter records one run of the module, and silently gets some things wrong.
The files of this package prevent that, or detect it:

    compiling       The steps, in order.
    export          Copies the module, sets its mode and calls the exporter, through `call`.
    tracing         Intercepts each PyTorch function that is called during the trace.
    decompositions  Replaces the ops that the exporter mistranslates, with the `*_ops` files.
    trace_checks    Adds run-time checks for the values that steered Python's control flow.
                    `formatting` and `logged` find the values that need none.
    aliases, limits Refuse what a trace cannot hold.
    graph_edits     Corrects the exported ONNX graph, and derives the probes that `verify` runs.
    verify          Runs the compiled module beside PyTorch (`reference`) on `samples` of inputs.
                    `agreement` tells rounding errors from real differences.
"""

from .._diagnostics import Error

try:
    import onnx  # noqa: F401
except ImportError as missing:
    raise Error("exporting a PyTorch module needs the onnx package: pip install onnx") from missing

from .compiling import compile_module
from .export import Names

__all__ = ["Names", "compile_module"]
