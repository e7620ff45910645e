"""Runs clang-tidy on C and C++ files, with many files to a translation unit.

    tidy.py BUILD_FOLDER FILE...

clang-tidy spends several seconds on MLIR's headers in each translation unit, and far less on the
file itself. So files with the same flags are concatenated, and each finding is traced back to its
file and line. They are pasted and not included, since some checks look only at the main file.
"""

import bisect
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TIDY = ["clang-tidy-22", "--quiet"]
ROOT = Path(__file__).resolve().parents[1]
COMPILE_ERROR = re.compile(r"^(.*?):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)
# These find the name in a declaration that starts in the first column, and so is in a namespace.
DEFINED_TYPE = re.compile(r"^(?:struct|class|enum|enum class|using) (\w+) [{:=f]", re.MULTILINE)
FUNCTION_OR_VARIABLE = re.compile(
    r"^(?!namespace|using|template|[A-Z_]+\()(?:\w[^(={;\n]*?[ *&])?(\w+)(?:[(\[;]| [={])",
    re.MULTILINE,
)
# A static object that exists only for its constructor. Many files give theirs the same name.
REGISTRATION = re.compile(r"^(static const Register\w+<[^;(]*>\s+)(\w+);", re.MULTILINE)


@dataclass(frozen=True)
class Settings:
    """What files must have in common to share a translation unit."""

    flags: tuple[str, ...]
    config: Path


def read_settings(build: Path) -> dict[Path, Settings]:
    """The settings of each C++ file in the build's compilation database."""
    settings = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        configs = (folder / ".clang-tidy" for folder in path.parents)
        config = next(filter(Path.exists, configs), None)
        if path.suffix == ".cpp" and config:
            settings[path] = Settings(tuple(words[1 : words.index("-o")]), config)
    return settings


def list_types_in_headers(files: list[Path]) -> set[str]:
    """The types that are defined in the project's headers that these files include directly."""
    names = {name for path in files for name in re.findall(r'#include "(.+)"', path.read_text())}
    headers = (folder / name for name in names for folder in (ROOT, ROOT / "include"))
    texts = (path.read_text() for path in headers if path.exists())
    return {name for text in texts for name in DEFINED_TYPE.findall(text)}


def partition(files: list[Path]) -> list[list[Path]]:
    """Splits the files into batches within which no two seem to declare the same name."""
    types_in_headers = list_types_in_headers(files)
    alone: list[list[Path]] = []
    batches: list[tuple[list[Path], set[str]]] = []
    for path in files:
        text = REGISTRATION.sub("", path.read_text())
        if not types_in_headers.isdisjoint(DEFINED_TYPE.findall(text)):
            alone.append([path])  # Another file includes the header that has its type's name.
            continue
        names = {*DEFINED_TYPE.findall(text), *FUNCTION_OR_VARIABLE.findall(text)}
        if not (batch := next((x for x in batches if x[1].isdisjoint(names)), None)):
            batches.append(batch := ([], set()))
        batch[0].append(path)
        batch[1].update(names)
    return [paths for paths, _ in batches] + alone


def concatenate(files: list[Path]) -> tuple[str, list[int]]:
    """Returns the files' text as one, and the number of lines that come before each file."""
    lines: list[str] = []
    starts: list[int] = []
    for path in files:
        own = REGISTRATION.sub(rf"\1\g<2>{len(starts)};", path.read_text()).split("\n")
        # An #include that an earlier file has too would be reported as a duplicate.
        for line in set(own).intersection(lines):
            if line.startswith("#include") and ".inc" not in line:
                own[own.index(line)] = ""
        starts.append(len(lines))
        lines += own
    return "\n".join(lines), starts


def run_tidy(*arguments: object) -> str:
    """Returns clang-tidy's output if it fails, and otherwise the empty string."""
    line = [*TIDY, *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return ""
    return result.stdout or f"{shlex.join(line)} failed:\n{result.stderr}"


def run_tidy_on_batch(files: list[Path], settings: Settings, build: Path) -> str:
    text, starts = concatenate(files)

    def locate(match: re.Match[str]) -> str:
        index = bisect.bisect_left(starts, int(match[1])) - 1
        return f"{files[index]}:{int(match[1]) - starts[index]}"

    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build) as unit:
        unit.write(text)
        unit.flush()
        folders = sorted({f"-iquote{path.parent}" for path in files})
        output = run_tidy(
            f"--config-file={settings.config}", unit.name, "--", *settings.flags, *folders,
            "-ferror-limit=0",
        )  # fmt: skip
    # The quoted source has the unit's line numbers in its margin.
    output = re.sub(r"(?m)^ *\d+(?= \|)", lambda margin: " " * len(margin[0]), output)
    return re.sub(rf"{re.escape(unit.name)}:(\d+)", locate, output)


def check(files: list[Path], settings: Settings | None, build: Path) -> str:
    """Returns the findings in the files.

    A batch that does not compile has a clash of names that `partition` could not see, or a real
    error. Some checks give up after an error, so all of that batch is checked again, in parts.
    """
    if len(files) == 1 or settings is None:
        return run_tidy("-p", build, *files)
    output = run_tidy_on_batch(files, settings, build)
    if not (error := COMPILE_ERROR.search(output)):
        return output
    print(f"note: this error costs a second pass over {len(files)} files: {error[0]}", flush=True)
    broken = set(map(Path, COMPILE_ERROR.findall(output)))
    first = [path for path in files if path in broken]
    if len(first) in (0, len(files)):
        first = files[::2]
    rest = [path for path in files if path not in first]
    return check(first, settings, build) + check(rest, settings, build)


def main(build: Path, *files: Path) -> None:
    settings = read_settings(build)
    groups: defaultdict[Settings | None, list[Path]] = defaultdict(list)
    for path in files:
        groups[settings.get(path)].append(path)
    jobs = [
        (batch, shared)
        for shared, group in groups.items()
        for batch in (partition(group) if shared else [[path] for path in group])
    ]
    jobs.sort(key=lambda job: -len(job[0]))  # The longest start first, so that none ends alone.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda job: check(job[0], job[1], build), jobs))
    sys.exit(findings or None)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
