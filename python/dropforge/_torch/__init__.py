"""Compiles a PyTorch module: exports it to ONNX, and refuses it unless the result agrees with it.

`export` traces the module under `tracing`, which respells the ops in the `*_ops` files, adds
`guards`, except for `messages` and `logged` values, and watches `aliases`. `verify` then runs the
compiled module beside the `reference`, on the `samples`, and `agreement` judges the differences.
"""

from .._runtime import Error

try:
    import onnx  # noqa: F401
except ImportError as missing:
    raise Error("exporting a PyTorch module needs the onnx package: pip install onnx") from missing

from .compiling import compile_module
from .export import Names

__all__ = ["Names", "compile_module"]
