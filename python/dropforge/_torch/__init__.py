"""Compiles a PyTorch module: exports it to ONNX, and refuses it unless the result agrees with it.

`torch.export` records one run of the module, and its translation to ONNX silently gets some things
wrong. The files of this package prevent that, or detect it:

    compiling       The steps, in order.
    export          Copies the module, sets its mode and exports it, through `call`.
    symbolic_axes   Chooses an example for which the export's sizes stay symbolic.
    translation     Runs PyTorch's exporter. `naming` tidies its graph.
    tracing         Intercepts each PyTorch function that is called during the export.
    decompositions  Replaces the ops that the exporter mistranslates, with the `*_ops` files.
                    `custom_ops` are those that ATen lacks, and `onnx_ops` translates them.
    trace_checks    Adds run-time checks for the values that steered Python's control flow, and
                    `size_checks` for the sizes. `formatting` and `logged` find what needs none.
    buffers         Marks the updates of buffers.
    aliases, limits Refuse what an export cannot hold.
    graph_edits     Gives the ONNX graph its state and its signature.
    verify          Runs the compiled module, or one of its `probes`, beside PyTorch (`reference`)
                    on `samples` of inputs. `agreement` tells rounding errors from real differences.
"""

from .._diagnostics import Error

try:
    import onnxscript  # noqa: F401
except ImportError as missing:
    raise Error(
        "exporting a PyTorch module needs two more packages: pip install onnx onnxscript"
    ) from missing

from .compiling import compile_module
from .export import Names

__all__ = ["Names", "compile_module"]
