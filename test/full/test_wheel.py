"""Installing with pip, into a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import zoo
from models import BUILD, ROOT, assert_close
from trainers import images, network

PROGRAM = """
import numpy as np
import dropforge

session = dropforge.InferenceSession("resnet/model.onnx")
np.savez("python.npz", *session.run(None, dict(np.load("resnet/inputs.npz"))))

module = dropforge.compile("small.onnx", mode="training", loss="cross-entropy", cache="cache")
trainer, batch = dropforge.Trainer(module, lr=0.01, seed=0), dict(np.load("train.npz"))
losses = [trainer.step(batch) for _ in range(60)]
assert losses[-1] < 0.7 * losses[0], losses
assert "llvm" not in open("/proc/self/maps").read().lower()
"""


def build_wheel():
    subprocess.run([ROOT / "scripts" / "wheel"], check=True)
    (wheel,) = (ROOT / "build" / "dist").glob("*.whl")
    return wheel


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, tmp_path_factory):
    """The git URL gives what is committed."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    source = build_wheel() if request.param == "wheel" else f"git+file://{ROOT}"
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([folder / "bin" / "pip", "install", "-q", source], env=variables, check=True)
    return folder


def test_resnet_and_training(environment, tmp_path):
    def run(line):
        variables = {"PATH": str(environment / "bin")}
        return subprocess.check_output(line.split(), env=variables, cwd=tmp_path, text=True)

    shutil.copytree(zoo.export("resnet18", BUILD / "models"), tmp_path / "resnet")
    onnx.save(network(), tmp_path / "small.onnx")
    np.savez(tmp_path / "train.npz", **images(32))
    (tmp_path / "program.py").write_text(PROGRAM)

    run("dropforge-compile resnet/model.onnx -o resnet.so")
    run("dropforge-run resnet.so --inputs resnet/inputs.npz -o shell.npz")
    run("python program.py")
    expected = list(np.load(tmp_path / "resnet" / "expected.npz").values())
    for name in ("shell.npz", "python.npz"):
        assert_close(list(np.load(tmp_path / name).values()), expected, 2e-4)

    run("dropforge-compile small.onnx -o small.so --mode=training --loss=cross-entropy")
    log = run("dropforge-train small.so --data train.npz --epochs 60 --lr 0.01 --checkpoint c")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", log)]
    assert losses[-1] < 0.7 * losses[0]

    run("dropforge-compile small.onnx --emit=import -o small.mlir")
    assert "df.fused" in run("dropforge-opt small.mlir --df-inference-pipeline")
    assert ".entry" in run("dropforge-compile small.onnx --target=cuda --emit=ptx")
    run("dropforge-compile small.onnx --triple=aarch64-linux-gnu -o arm.so")

    subprocess.run(
        [environment / "bin" / "pip", "install", "-q", "onnx", "onnxruntime"], check=True
    )
    assert "They agree" in run("dropforge-compile small.onnx --check")


def test_it_needs_only_what_every_linux_has(environment):
    (package,) = environment.glob("lib/*/site-packages/dropforge")
    assert (package / "py.typed").exists() and (package / "_runtime.pyi").exists()
    for path in [*package.glob("bin/*"), *package.glob("*.so"), *package.glob("lib/dropforge/*")]:
        found = re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", path], text=True))
        outside = {
            name.split(".")[0] for name, place in found if not place.startswith(str(package))
        }
        assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz"}


def test_a_c_program_builds_against_it(environment, tmp_path):
    line = [environment / "bin" / "python", "-m", "dropforge", "--prefix"]
    prefix = subprocess.check_output(line, text=True, cwd=tmp_path, env={}).strip()
    source = ROOT / "examples" / "embed-runtime"
    subprocess.run(["cmake", source, f"-DCMAKE_PREFIX_PATH={prefix}"], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    assert b"4 of 4 right" in subprocess.check_output([tmp_path / "embed-trainer"])
    assert b"logits" in subprocess.check_output([tmp_path / "embed-runtime"])


def test_missing_system_packages_are_named(tmp_path):
    line = ["cmake", ROOT, f"-DLLVM_ROOT={tmp_path}", "-DDROPFORGE_WHEEL=ON"]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert "apt-get install llvm-22-dev libmlir-22-dev liblld-22-dev mlir-22-tools" in result.stderr
