"""scripts/tidy.py must report each finding at its own file and line, though it joins the files."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from models import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("clang-tidy-22"), reason="run scripts/lint first")

CLEAN = {
    "a.cpp": "#include <stddef.h>\nstatic int one = 1, hidden = 2;\nint sum() { return one; }\n",
    # The script cannot see that `hidden` clashes, so this file is checked again.
    "b.cpp": "#include <stddef.h>\nstatic int hidden = 3;\nint get() { return hidden; }\n",
    "c.cpp": "#include <stddef.h>\nint three() { return 3; }\n",
}


def find(folder, sources):
    """Returns the exit status, and the file, line and check of each finding."""
    shutil.copy(ROOT / ".clang-tidy", folder)
    entries = []
    for name, text in sources.items():
        (path := folder / name).write_text(text)
        command = f"clang++-22 -std=c++20 -o {name}.o -c {path}"
        entries.append({"directory": str(folder), "file": str(path), "command": command})
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    line = [sys.executable, ROOT / "scripts" / "tidy.py", folder, *sources]
    result = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    return result.returncode, re.findall(
        r"(\w+\.cpp):(\d+):\d+: error: .*\[([\w-]+)", result.stderr
    )


def test_names_may_clash_between_files(tmp_path):
    assert find(tmp_path, CLEAN) == (0, [])


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    ("line", "check"),
    [
        ("int *pointer = 0;", "modernize-use-nullptr"),
        ("namespace n { struct S; } using n::S;", "misc-unused-using-decls"),
        ("#include <stddef.h>", "readability-duplicate-include"),
        ("int broken = undeclared;", "clang-diagnostic-error"),
    ],
)
def test_a_finding_is_traced_to_its_line(name, line, check, tmp_path):
    number = str(CLEAN[name].count("\n") + 1)
    sources = CLEAN | {name: f"{CLEAN[name]}{line}\n"}
    assert find(tmp_path, sources) == (1, [(name, number, check)])
