"""Compares a module with ONNX Runtime. docs/troubleshooting.md describes the method."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from .._diagnostics import Error


def require_checkable(path: bytes, options: Mapping[str, Any]) -> None:
    """Refuse, before any compiling, a check that cannot be made."""
    if options["emit"] not in (None, "module"):
        raise Error("only a module can be checked, so leave out emit", "invalid-option")
    if options["loss"] or options["batch_norm"] == "batch":
        raise Error(
            "ONNX Runtime does not train, so a check takes neither loss nor batch_norm='batch'",
            "invalid-option",
        )
    if path.lower().endswith(b".mlir"):
        raise Error("ONNX Runtime cannot read a .mlir file; check the ONNX model", "invalid-option")
    from .._ort.replacement import import_onnxruntime  # That package imports this one.

    for package in ("onnxruntime", "onnx"):
        try:
            import_onnxruntime() if package == "onnxruntime" else importlib.import_module(package)
        except ImportError as error:
            raise Error(
                f"nothing was compared, since {package} cannot be imported ({error}); install it "
                f"with: {sys.executable} -m pip install onnxruntime onnx",
                "check-failed",
            ) from error
