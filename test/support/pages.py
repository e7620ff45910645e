"""Runs the code blocks of a Markdown page in order, and checks the output that the page shows.

An HTML comment on the line above a block changes what is done with it:

    <!-- not run: REASON -->   The block is skipped.
    <!-- needs: a GPU -->      It runs on the simulated GPU, if the build has one.
    <!-- quotes: PATH -->      It must occur in that file of the repository, and is not run.
    <!-- file: NAME -->        It is saved under that name.
    <!-- fails -->             This shell block must exit with status 1.
    <!-- output -->            It is an excerpt of what the last shell block printed.
    <!-- output: timed -->     The same, but its numbers are timings, which may differ freely.
"""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

from launcher import SETTINGS
from models import ROOT, STAND_IN

from dropforge import _runtime

# These download a model, so test/full runs them. The second continues in the folder of the first.
TUTORIALS = [ROOT / "docs" / "tutorial.md", ROOT / "docs" / "fine-tuning.md"]

BLOCK = re.compile(r"^(?:<!-- (.*) -->\n)?```(\w*)\n((?:.*\n)*?)```", re.MULTILINE)
C_PROGRAM = "#include <dropforge/runtime.h>\n#include <stdio.h>\n{}int main(void) {{\n{}}}\n"
CPP_PROGRAM = "#include <dropforge/Compiler.h>\n#include <iostream>\nint main() {{\n{}}}\n"

VALUE_NAME = r"%(?!c\d+\b)\w+"  # But not a constant such as %c4, whose name is its value.
DECIMAL = r"-?\d+\.\d+(?:e[-+]?\d+)?"


def use_installation(prefix, monkeypatch):
    """Sets the environment of a reader who has installed Dropforge into `prefix`."""
    monkeypatch.setenv("PREFIX", str(prefix))
    for folder in (Path(sys.executable).parent, prefix / "bin"):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PKG_CONFIG_PATH", f"{prefix}/lib/pkgconfig")
    monkeypatch.setenv("PYTHONPATH", str(Path(_runtime.__file__).parents[1]))
    monkeypatch.setenv("DROPFORGE_CUDA_STAND_IN", str(STAND_IN))
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)


class Transcript:
    """What a shell block printed, which the page's excerpts must follow in order.

    In an excerpt, `...` stands for any text, and the layout of white space is free. A decimal may
    differ a little, as it does between CPUs. A `%name` stands for any one SSA value or register,
    which must be the same wherever that name occurs.
    """

    def __init__(self, text):
        self.text, self.position, self.names = text, 0, {}

    def expect(self, excerpt, timed=False):
        for piece in filter(None, map(str.strip, excerpt.split("..."))):
            pattern, decimals = self.translate(piece, timed)
            match = re.compile(pattern).search(self.text, self.position)
            rest = self.text[self.position :][:4000]
            assert match, f"the page shows\n{piece}\nbut the rest of the output is\n{rest}"
            self.position = match.end()
            for group, found in match.groupdict().items():
                if group in decimals:
                    is_close = math.isclose(
                        float(found), decimals[group], rel_tol=0.01, abs_tol=1e-4
                    )
                    assert is_close, f"the page shows\n{piece}\nbut the output is\n{match[0]}"
                else:
                    self.names[group] = found

    def translate(self, piece, timed):
        """Returns a pattern for `piece`, and the decimal that each of its groups should hold."""
        pattern, decimals, new_names = "", {}, set()
        for token in re.findall(rf"{VALUE_NAME}|{DECIMAL}|\s+|.", piece):
            if token.isspace():
                pattern += r"\s+"
            elif re.fullmatch(DECIMAL, token):
                group = f"decimal{len(decimals)}"
                pattern += DECIMAL if timed else f"(?P<{group}>{DECIMAL})"
                decimals[group] = float(token)
            elif not re.fullmatch(VALUE_NAME, token):
                pattern += re.escape(token)
            elif (group := f"name_{token[1:]}") in self.names:
                pattern += rf"{self.names[group]}\b"
            elif group in new_names:
                pattern += rf"(?P={group})\b"
            else:
                pattern += rf"(?P<{group}>{VALUE_NAME})"
                new_names.add(group)
        return pattern, decimals


def shell(script, status=0):
    """Runs the script, and returns its standard output and standard error together."""
    command = ["bash", "-euo", "pipefail", "-c", script]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == status, f"{script}\n{result.stdout}"
    return result.stdout


def run_c(code):
    includes = "".join(re.findall(r"#include.*\n", code))
    Path("main.c").write_text(C_PROGRAM.format(includes, code.removeprefix(includes)))
    objects = " ".join(map(str, Path().glob("*.o")))
    shell(f"gcc -Wall -Werror main.c {objects} $(pkg-config --cflags --libs dropforge-runtime)")
    shell('LD_LIBRARY_PATH="$PREFIX/lib" ./a.out')


def run_cpp(code, cmake):
    Path("main.cpp").write_text(CPP_PROGRAM.format(code))
    start = (
        "cmake_minimum_required(VERSION 3.20)\nproject(P CXX)\nadd_executable(program main.cpp)\n"
    )
    Path("CMakeLists.txt").write_text(start + cmake)
    shell('cmake -B out -DCMAKE_PREFIX_PATH="$PREFIX" && cmake --build out && out/program')


def find_scripts(code):
    return re.findall(r"^(?:scripts|benchmarks)/\S+", code, re.MULTILINE)


def find_reason_not_to_run(note, code):
    """`note` is the text of the HTML comment above the block."""
    if note.startswith("not run: "):
        return note.removeprefix("not run: ")
    if note == "needs: a GPU" and not STAND_IN.exists():
        return "this build has no simulated GPU"
    if scripts := find_scripts(code):
        return f"{scripts[0]} builds in the checkout, and takes minutes or hours"
    return None


def run_page(page, python_prelude=""):
    """Runs the page in the current folder. Its Python blocks run last, as one program."""
    python, cmake, transcript = "", "", None
    for note, language, code in BLOCK.findall(page.read_text()):
        if note.startswith("quotes: "):
            assert code in (ROOT / note.removeprefix("quotes: ")).read_text()
        elif note.startswith("file: "):
            Path(note.removeprefix("file: ")).write_text(code)
        elif note in ("output", "output: timed"):
            transcript.expect(code, timed=note != "output")
        elif find_reason_not_to_run(note, code):
            transcript = None
        elif language == "sh":
            transcript = Transcript(shell(code, status=int(note == "fails")))
        elif language == "python":
            python += code
        elif language == "cmake":
            cmake = code
        elif language == "cpp":
            run_cpp(code, cmake)
        elif language == "c":
            run_c(code)
    if python:
        subprocess.run([sys.executable, "-c", python_prelude + python], check=True)
