"""What the commands print for a person: help, suggestions, progress and colour."""

import os
import pty
import subprocess

import pytest
from models import BUILD, command, parse

import dropforge

COMMANDS = sorted(path.name for path in (BUILD / "bin").glob("dropforge-*"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_and_version(name):
    assert command(name, "--version").stdout == f"{name} {dropforge.__version__}\n"
    assert f"\n  {name} " in command(name, "--help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dropforge-compile m.onnx --mdoe=training", "'--mdoe' (did you mean '--mode'?)"),
        ("dropforge-compile --dims n=1", "'--dims' (did you mean '--dim'?)"),
        ("dropforge-compile m.onnx --mode=train", "(did you mean 'training'?)"),
        ("dropforge-compile m.onnx --loss=cross_entropy", "(did you mean 'cross-entropy'?)"),
        ("dropforge-run m.so --thread 2", "(did you mean '--threads'?)"),
        ("dropforge-run m.so --xyzzy", "unknown option '--xyzzy'\n"),
        ("dropforge-run m.so in.npz", "unexpected argument 'in.npz'"),
    ],
)
def test_suggestions(line, message):
    result = command(*line.split())
    assert result.returncode == 2
    assert message in result.stderr


def test_a_mistyped_dimension():
    with pytest.raises(dropforge.Error, match=r"'bacth' \(did you mean 'batch'\?\)"):
        dropforge.compile(
            parse("(float[batch] x) => (float[] y) { y = Neg(x) }"), dims={"bacth": 1}
        )


def start_on_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    line = [BUILD / "bin" / "dropforge-compile", *arguments]
    process = subprocess.Popen(
        line, stderr=theirs, env={**os.environ, "TERM": "xterm", **variables}
    )
    os.close(theirs)
    return process, os.fdopen(ours, "rb", buffering=0)


@pytest.mark.parametrize(
    ("variables", "is_coloured"),
    [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour(variables, is_coloured):
    process, terminal = start_on_terminal(**variables)
    assert process.wait() == 2
    assert (b"\x1b[1;31merror:" in terminal.read(999)) == is_coloured
    assert "\x1b" not in command("dropforge-compile").stderr


def test_a_slow_compilation_shows_its_stage(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    process, terminal = start_on_terminal(tmp_path / "pipe.onnx", "-o", tmp_path / "m.so")
    assert b" s] reading the model: " in terminal.read(999)
    model = parse("(float[1] x) => (float[] y) { y = Neg(x) }")
    (tmp_path / "pipe.onnx").write_bytes(model.SerializeToString())
    assert process.wait() == 0
    assert terminal.read(9999).endswith(b"\r\x1b[K")
