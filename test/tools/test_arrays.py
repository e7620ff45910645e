"""Arrays as people save them, through dropforge-run."""

import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from models import BUILD, command, ints, normal, parse
from onnx import helper, numpy_helper

import dropforge

X, IDS = normal(5, 3), ints(4, 0, -1)
INPUTS = {"x": X, "ids": IDS}


@pytest.fixture(scope="module")
def module():
    return dropforge.compile(
        parse("(float[n,3] x, int64[k] ids) => (float[] y) { y = Gather(x, ids) }")
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compute(module, *arguments):
    result = command("dropforge-run", Path(module), *arguments, "-o", "out.npz")
    assert (result.returncode, result.stderr) == (0, "")
    return np.load("out.npz")["y"]


def refuse(module, *arguments):
    result = command("dropforge-run", Path(module), *arguments)
    assert result.returncode == 1
    return result.stderr


def test_safetensors(module):
    safetensors.numpy.save_file(INPUTS, "in.safetensors")
    np.testing.assert_array_equal(compute(module, "--inputs", "in.safetensors"), X[IDS])
    picked = ["--input", "x=in.safetensors", "--input", "ids=in.safetensors"]
    assert command("dropforge-run", Path(module), *picked, "-o", "y.safetensors").returncode == 0
    np.testing.assert_array_equal(safetensors.numpy.load_file("y.safetensors")["y"], X[IDS])


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("is_raw", [True, False])
def test_onnx_tensors(module, is_named, is_raw):
    for position, (name, array) in enumerate(INPUTS.items()):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        values = array.tobytes() if is_raw else array.ravel()
        tensor = helper.make_tensor(name * is_named, kind, array.shape, values, raw=is_raw)
        onnx.save_tensor(tensor, f"input_{position}.pb")
    for line in (
        "--inputs .",
        "--inputs input_0.pb --inputs input_1.pb",
        "--input ids=input_1.pb --input x=input_0.pb",
    ):
        np.testing.assert_array_equal(compute(module, *line.split()), X[IDS])


@pytest.mark.parametrize(
    "kind", ["FLOAT16", "DOUBLE", "INT8", "UINT64", "BOOL", "INT4", "BFLOAT16"]
)
def test_each_field_of_an_onnx_tensor(kind):
    values = [1, 0, 1] if kind in ("BOOL", "UINT64") else [-3, 0, 7]
    onnx.save_tensor(helper.make_tensor("x", getattr(onnx.TensorProto, kind), [3], values), "x.pb")
    model = parse(f"({kind.lower()}[3] x) => (float[] y) {{ y = Cast<to=1>(x) }}")
    np.testing.assert_array_equal(compute(dropforge.compile(model), "--inputs", "x.pb"), values)


def test_zip64_and_an_archivers_extras(module):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("__MACOSX/._x.npy", "resource fork")
        for name, array in INPUTS.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(3, 0))
    np.testing.assert_array_equal(compute(module, "--inputs", "in.npz"), X[IDS])


@pytest.mark.parametrize(("floats", "integers"), [("f8", "i4"), (">f8", ">i2"), ("f2", "i1")])
def test_other_widths_are_converted(module, floats, integers):
    given = {"x": X.astype(floats), "ids": IDS.astype(integers)}
    np.savez("in.npz", **given)
    expected = given["x"].astype("f4")[IDS]
    np.testing.assert_array_equal(compute(module, "--inputs", "in.npz"), expected, strict=True)
    np.testing.assert_array_equal(
        dropforge.Session(module).run(None, given)[0], expected, strict=True
    )


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("ids", np.array([2**63], "u8"), "its value 9223372036854775808 does not fit in int64"),
        ("x", np.full((1, 3), 1e300), "its value 1e+300 does not fit in float32"),
        ("ids", np.array([1.0]), "must be int64, but is float64"),
        ("x", np.zeros((1, 3), "u1"), "must be float32, but is uint8"),
    ],
)
def test_what_is_not_converted(module, name, array, message):
    np.savez("in.npz", **INPUTS | {name: array})
    assert message in refuse(module, "--inputs", "in.npz")
    with pytest.raises(dropforge.Error, match=f"input '{name}'") as error:
        dropforge.Session(module).run(None, INPUTS | {name: array})
    assert message in str(error.value)


def test_a_constant_is_converted():
    model = parse("(int32[2] k) => (int32[] y) { y = Neg(k) }")
    module = dropforge.compile(model, constants={"k": [3, -4]})
    np.testing.assert_array_equal(compute(module), [-3, 4])
    with pytest.raises(dropforge.Error, match="'k': its value 2147483648 does not fit in int32"):
        dropforge.compile(model, constants={"k": [3, 2**31]})


def test_pickles_are_never_read(module):
    np.savez("objects.npz", x=np.array([{}]))
    assert "pickled Python objects, which are never read" in refuse(
        module, "--inputs", "objects.npz"
    )
    Path("in.pkl").write_bytes(pickle.dumps(INPUTS))
    assert "in.pkl: this is a Python pickle" in refuse(module, "--inputs", "in.pkl")
    with zipfile.ZipFile("in.pt", "w") as archive:
        archive.writestr("in/data.pkl", pickle.dumps(INPUTS))
    assert "in.pt: this is a PyTorch file" in refuse(module, "--inputs", "in.pt")


def test_a_short_tensor(module):
    tensor = numpy_helper.from_array(X, "x")
    tensor.raw_data = tensor.raw_data[:7]
    onnx.save_tensor(tensor, "x.pb")
    assert "x.pb: the tensor's shape needs 60 bytes, but it has 7" in refuse(
        module, "--inputs", "x.pb"
    )


def test_a_pipe_in_and_one_array_out(module):
    np.savez("in.npz", **INPUTS)
    np.save("x.npy", -X)
    line = [BUILD / "bin" / "dropforge-run", module, "--inputs", "in.npz", "-o", "y.npy"]
    subprocess.run([*line, "--input", "x=/dev/stdin"], input=Path("x.npy").read_bytes(), check=True)
    np.testing.assert_array_equal(np.load("y.npy"), -X[IDS])


def test_outputs_overwrite_no_other_file(module):
    np.savez("in.npz", **INPUTS)
    for options in ("-o ./in.npz", "-o same --trace same"):
        assert "would overwrite" in refuse(module, "--inputs", "in.npz", *options.split())
