"""The repository's own rules, and its examples."""

import re
import subprocess
import sys

from models import ROOT

# What each part may include, beside itself.
MAY_USE = {
    "c-headers": set(),
    "options": set(),
    "IR": {"Support", "options", "mlir"},
    "Onnx": {"IR", "Support", "options", "mlir", "onnx"},
    "passes": {"IR", "options", "mlir"},
    "codegen": {"IR", "c-headers", "mlir"},
    "runtime": {"c-headers", "Support", "options"},
    "Support": {"c-headers", "options"},
    "Cache": {"Support", "api"},
    "api": {"options", "c-headers"},
    "Compiler": {
        "IR", "Onnx", "passes", "codegen", "Cache", "Support", "api", "options", "c-headers", "mlir"
    },
    "Linker": {"mlir"},
    "tools": {"Compiler", "api", "Linker", "Support", "options", "c-headers"},
    "plugin": {"api", "Cache", "Support", "options", "c-headers"},
    "python": {"api", "Cache", "Support", "c-headers"},
}  # fmt: skip
PARTS = {
    "dropforge/abi.h": "c-headers", "dropforge/runtime.h": "c-headers",
    "dropforge/Options.": "options", "dropforge/Diagnostics.h": "options",
    "dropforge/IR/": "IR", "lib/IR/": "IR", "lib/Precompiled.h": "IR",
    "dropforge/Onnx/": "Onnx", "lib/Onnx/": "Onnx",
    "dropforge/Passes/": "passes", "passes/": "passes",
    "dropforge/Codegen/": "codegen", "codegen/": "codegen",
    "dropforge/Compiler.h": "api", "lib/Cache/": "Cache",
    "lib/Compiler/": "Compiler", "lib/Linker/": "Linker",
    "runtime/": "runtime", "lib/Support/": "Support", "tools/": "tools", "python/": "python",
    "plugin/": "plugin",
    "mlir/": "mlir", "llvm/": "mlir", "lld/": "mlir", "onnx/": "onnx",
}  # fmt: skip


def find_part(path):
    return next((part for prefix, part in PARTS.items() if path.startswith(prefix)), None)


def test_folders_depend_one_way():
    folders = ["include", "lib", "passes", "codegen", "runtime", "tools", "plugin", "python"]
    files = [
        path
        for name in folders
        for path in (ROOT / name).rglob("*.[hc]*")
        if path.suffix in (".h", ".cpp")
    ]
    assert files
    for path in files:
        own = find_part(str(path.relative_to(ROOT)).removeprefix("include/"))
        used = set(map(find_part, re.findall(r'#include ["<](.+)[">]', path.read_text())))
        assert used - {own, None} <= MAY_USE[own], path


def test_the_table_of_ops_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "docs" / "write_ops.py"], text=True)
    assert written == (ROOT / "docs" / "ops.md").read_text(), "run scripts/lint --fix"


def test_uncertainty_grows_away_from_the_data():
    lines = subprocess.check_output(
        [sys.executable, ROOT / "examples" / "uncertainty.py"], text=True
    )
    table = [line.split()[:4] for line in lines.splitlines()[1:]]
    rows = {int(x): list(map(float, sine_mean_spread)) for x, *sine_mean_spread in table}
    assert abs(rows[2][0] - rows[2][1]) < 0.1
    assert min(rows[-8][2], rows[8][2]) > 2 * max(rows[x][2] for x in (-2, 0, 2))


def test_no_source_includes_every_op():
    """A file that did would be rebuilt by a change to any op."""
    folders = [ROOT / name for name in ("include", "lib", "passes", "codegen")]
    umbrella = re.compile(r'#include "dropforge/IR/(Model|Ops)\.h"')
    sources = [path for folder in folders for path in folder.rglob("*.[hc]*")]
    assert [path.name for path in sources if umbrella.search(path.read_text())] == ["Model.h"]
