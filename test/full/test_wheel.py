"""Installing with pip, into clean environments outside the checkout."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import numpy as np
import onnx
import pytest
import zoo
from models import BUILD, ROOT, assert_close, normal, parse, run_onnxruntime
from trainers import images, network

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the wheels are for x86-64")

TAG = "manylinux_2_28_x86_64"
OLD_SYSTEM = ROOT / "build/wheel/manylinux/system/old"

RESNET_AND_TRAINING = """
session = dropforge.InferenceSession("resnet/model.onnx")
np.savez("python.npz", *session.run(None, dict(np.load("resnet/inputs.npz"))))

module = dropforge.compile("small.onnx", mode="training", loss="cross-entropy", cache="cache")
trainer, batch = dropforge.Trainer(module, lr=0.01, seed=0), dict(np.load("train.npz"))
losses = [trainer.step(batch) for _ in range(60)]
assert losses[-1] < 0.7 * losses[0], losses
assert "llvm" not in open("/proc/self/maps").read().lower()
"""

# Exceptions cross from each extension to nanobind's backend, so refusals are a part of this.
COMPILE = """
dropforge.compile("model.onnx", cache=False).save("model.so")
for model, options in [(b"no model", {}), ("model.onnx", {"mode": "neither"})]:
    try:
        dropforge.compile(model, **options)
    except dropforge.Error as error:
        assert error.code in ("invalid-model", "invalid-option")
    else:
        raise AssertionError
"""

RUN = """
session = dropforge.Session("model.so", threads=2)
np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-5)
try:
    session.run(None, {"x": inputs["x"][:, 1:]})
except dropforge.Error as error:
    assert "'x'" in str(error)
else:
    raise AssertionError
"""

RUN_PLUGIN = """
import onnxruntime

dropforge.onnxruntime_ep.register()
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = onnxruntime.InferenceSession("model.onnx", options, ["DropforgeExecutionProvider"])
np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-5)
"""


class Environment:
    """A Python in `prefix`, whose programs run in `folder` and see nothing of the checkout."""

    def __init__(self, prefix, folder):
        self.prefix, self.folder = prefix, folder
        self.launcher = []
        self.variables = {"PATH": str(prefix / "bin"), "HOME": str(folder)}

    @classmethod
    def create(cls, prefix, folder, version=None):
        """The environment has this Python, or else conda-forge's of that version."""
        conda = ["micromamba", "create", "-qy", "-c", "conda-forge", f"python={version}", "pip"]
        line = [*conda, "--prefix"] if version else [sys.executable, "-m", "venv"]
        subprocess.run([*line, prefix], check=True)
        return cls(prefix, folder)

    @property
    def packages(self):
        return next(self.prefix.glob("lib/python3.*/site-packages")).resolve()

    def pip(self, *arguments):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        line = [self.prefix / "bin/python", "-m", "pip", "-q", *arguments]
        subprocess.run(line, env=variables, check=True)

    def run(self, line, *arguments):
        words = [*self.launcher, *line.split(), *arguments]
        return subprocess.check_output(words, env=self.variables, cwd=self.folder, text=True)

    def python(self, program, before=""):
        start = "import dropforge, numpy as np\n"
        start += "inputs, expected = dict(np.load('inputs.npz')), np.load('expected.npy')\n"
        return self.run("python -c", f"{before}\n{start}{program}")

    def check_commands(self):
        self.run("dropforge-compile model.onnx -o shell.so")
        self.run("dropforge-run shell.so --inputs inputs.npz -o shell.npz")
        assert_close([np.load(self.folder / "shell.npz")["y"]], [self.expected])

    @property
    def expected(self):
        return np.load(self.folder / "expected.npy")


@pytest.fixture
def folder(tmp_path):
    """Has a small model that calls libm, with its inputs and ONNX Runtime's result."""
    graph = "(float[n, 40] x) => (float[n, 24] y) { p = MatMul(x, w)  y = Atan(p) }"
    model, inputs = parse(graph, w=normal(40, 24) / 4), {"x": normal(9, 40, seed=1)}
    (folder := tmp_path / "work").mkdir()
    onnx.save(model, folder / "model.onnx")
    np.savez_compressed(folder / "inputs.npz", **inputs)
    np.save(folder / "expected.npy", run_onnxruntime(model, inputs)[0])
    return folder


@pytest.fixture(scope="module")
def wheels():
    subprocess.run([ROOT / "scripts" / "wheel"], check=True)
    (full,) = (ROOT / "build/dist").glob(f"dropforge-*-cp310-abi3-{TAG}.whl")
    (runtime,) = (ROOT / "build/dist").glob(f"dropforge_runtime-*-cp310-abi3-{TAG}.whl")
    return {"full": full, "runtime": runtime}


@pytest.fixture(scope="module")
def wheel_prefix(wheels, tmp_path_factory):
    environment = Environment.create(tmp_path_factory.mktemp("wheel"), None)
    environment.pip("install", f"{wheels['full']}[check]")
    return environment.prefix


@pytest.fixture(scope="module")
def git_prefix(tmp_path_factory):
    """The git URL gives what is committed."""
    environment = Environment.create(tmp_path_factory.mktemp("git"), None)
    environment.pip("install", f"dropforge[check] @ git+file://{ROOT}")
    return environment.prefix


@pytest.fixture(params=["wheel", "git"])
def installed(request, folder):
    return Environment(request.getfixturevalue(f"{request.param}_prefix"), folder)


def test_resnet_and_training(installed, folder):
    run = installed.run
    shutil.copytree(zoo.export("resnet18", BUILD / "models"), folder / "resnet")
    onnx.save(network(), folder / "small.onnx")
    np.savez(folder / "train.npz", **images(32))

    run("dropforge-compile resnet/model.onnx -o resnet.so")
    run("dropforge-run resnet.so --inputs resnet/inputs.npz -o shell.npz")
    installed.python(RESNET_AND_TRAINING)
    expected = list(np.load(folder / "resnet" / "expected.npz").values())
    for name in ("shell.npz", "python.npz"):
        assert_close(list(np.load(folder / name).values()), expected, 2e-4)

    run("dropforge-compile small.onnx -o small.so --mode=training --loss=cross-entropy")
    log = run("dropforge-train small.so --data train.npz --epochs 60 --lr 0.01 --checkpoint c")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", log)]
    assert losses[-1] < 0.7 * losses[0]

    run("dropforge-compile small.onnx --emit=import -o small.mlir")
    assert "df.fused" in run("dropforge-opt small.mlir --df-inference-pipeline")
    assert ".entry" in run("dropforge-compile small.onnx --target=cuda --emit=ptx")
    run("dropforge-compile small.onnx --triple=aarch64-linux-gnu -o arm.so")
    assert "They agree" in run("dropforge-compile model.onnx --check")


def test_the_plugin(installed):
    installed.python(RUN_PLUGIN)


def test_a_warm_cache_does_not_load_the_compiler(installed):
    program = """
session = dropforge.InferenceSession("model.onnx")
np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-5)
print("libdropforge-compiler" in open("/proc/self/maps").read())
"""
    assert [installed.python(program) for _ in range(2)] == ["True\n", "False\n"]


def test_a_c_program_builds_against_it(installed, folder):
    prefix = installed.run("python -m dropforge --prefix").strip()
    source = ROOT / "examples" / "embed-runtime"
    subprocess.run(["cmake", source, f"-DCMAKE_PREFIX_PATH={prefix}"], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    assert b"4 of 4 right" in subprocess.check_output([folder / "embed-trainer"])
    assert b"logits" in subprocess.check_output([folder / "embed-runtime"])


@pytest.mark.parametrize(
    ("name", "megabytes", "licences"),
    [
        ("full", 100, {"libprotobuf", "libzip", "libzstd", "llvm-22", "nanobind", "onnx"}),
        ("runtime", 3, {"libstdc++-12", "libzip", "nanobind", "nlohmann-json3"}),
    ],
)
def test_it_can_be_published(wheels, name, megabytes, licences):
    assert wheels[name].stat().st_size < megabytes * 1e6
    line = [sys.executable, "-m", "auditwheel", "show", wheels[name]]
    verdict = " ".join(subprocess.check_output(line, text=True).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_x86_64"', verdict)[1]) <= 28
    files = "\n".join(zipfile.ZipFile(wheels[name]).namelist())
    assert licences <= set(re.findall(r"dist-info/licenses/(.+)/.", files))
    assert "py.typed" in files and "_runtime.pyi" in files


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_each_python(wheels, version, folder, tmp_path):
    environment = Environment.create(tmp_path / "python", folder, version)
    environment.pip("install", wheels["full"])
    environment.python(COMPILE + RUN)
    environment.check_commands()
    environment.pip("uninstall", "-y", "dropforge")
    environment.pip("install", wheels["runtime"])
    environment.python(RUN)


def test_the_oldest_system(wheels, folder, tmp_path):
    """The programs see only their environment, glibc 2.28, GCC 8's libraries and zlib."""
    environment = Environment.create(tmp_path / "python", folder, "3.12")
    environment.pip("install", f"{wheels['full']}[check]")
    glibc = OLD_SYSTEM / "x86_64-conda-linux-gnu/sysroot/lib64"
    libraries = shutil.copytree(glibc, tmp_path / "lib64")
    shutil.copy(environment.prefix / "lib/libz.so.1", libraries)
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(OLD_SYSTEM / "lib" / name, libraries)
        (environment.prefix / "lib" / name).unlink(missing_ok=True)
    environment.launcher = [shutil.which("bwrap"), "--proc", "/proc", "--dev", "/dev"]
    environment.launcher += ["--dir", "/tmp", "--bind", tmp_path, tmp_path]
    environment.launcher += ["--ro-bind", libraries, "/lib64"]

    assert (
        environment.python("import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == "glibc 2.28\n"
    )
    environment.python(COMPILE + RUN + RUN_PLUGIN)
    environment.check_commands()
    assert "They agree" in environment.run("dropforge-compile model.onnx --check")
    onnx.save(network(), folder / "small.onnx")
    np.savez(folder / "train.npz", **images(32))
    environment.run("dropforge-compile small.onnx -o small.so --mode=training --loss=cross-entropy")
    assert "loss" in environment.run("dropforge-train small.so --data train.npz --epochs 2")

    # The runtime alone runs a module that was compiled on this system, which is newer.
    environment.pip("uninstall", "-y", "dropforge")
    environment.pip("install", wheels["runtime"])
    subprocess.run([sys.executable, "-c", f"import dropforge\n{COMPILE}"], cwd=folder, check=True)
    environment.python(RUN)


def test_a_cpu_without_avx(wheel_prefix, folder):
    environment = Environment(wheel_prefix, folder)
    environment.launcher = [shutil.which("qemu-x86_64"), "-cpu", "Nehalem"]
    commands = environment.packages / "dropforge/bin"
    environment.run(f"{commands}/dropforge-compile model.onnx -o model.so")
    environment.run(f"{commands}/dropforge-run model.so --inputs inputs.npz -o found.npz")
    assert_close([np.load(folder / "found.npz")["y"]], [environment.expected])


def test_beside_other_copies_of_its_libraries(wheel_prefix, folder):
    """PyTorch comes from the tests' own environment. Its Triton has another LLVM."""
    before = f"""
import ctypes, site
for library in ("libLLVM-22.so", "libprotobuf.so", "libzip.so"):
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
site.addsitedir({sysconfig.get_path("purelib")!r})
import onnx, onnxruntime, torch, triton
from importlib.metadata import entry_points
assert entry_points(group="torch_dynamo_backends")["dropforge"].load()
"""
    program = """
layer, x = torch.nn.Linear(40, 8), torch.from_numpy(inputs["x"])
torch.testing.assert_close(torch.compile(layer, backend="dropforge")(x), layer(x))
"""
    Environment(wheel_prefix, folder).python(COMPILE + RUN + RUN_PLUGIN + program, before)


@pytest.mark.parametrize("removed", ["dropforge", "dropforge-runtime"])
def test_either_wheel_outlives_the_other(wheels, removed, folder, tmp_path):
    environment = Environment.create(tmp_path / "venv", folder)
    for wheel in wheels.values():
        environment.pip("install", wheel)
    environment.python(COMPILE + RUN)
    environment.pip("uninstall", "-y", removed)
    environment.python(RUN)
    if removed == "dropforge-runtime":
        environment.python(COMPILE)
        environment.check_commands()


def test_the_runtime_alone(wheels, wheel_prefix, folder, tmp_path):
    """It is installed into a plain folder, as for a serverless function."""
    onnx.save(network(), folder / "small.onnx")
    np.savez(folder / "train.npz", **images(32))
    full = Environment(wheel_prefix, folder)
    full.python(COMPILE)
    full.run("dropforge-compile small.onnx -o small.so --mode=training --loss=cross-entropy")

    environment = Environment.create(tmp_path / "venv", folder)
    environment.pip("install", wheels["runtime"], "--target", tmp_path / "target")
    environment.variables["PYTHONPATH"] = str(tmp_path / "target")
    environment.python(RUN)
    environment.run("python -m dropforge run model.so --inputs inputs.npz -o found.npz")
    assert_close([np.load(folder / "found.npz")["y"]], [environment.expected])
    environment.python("""
trainer, batch = dropforge.Trainer("small.so", lr=0.01, seed=0), dict(np.load("train.npz"))
losses = [trainer.step(batch) for _ in range(60)]
assert losses[-1] < 0.7 * losses[0], losses
""")
    for call in (
        "compile('model.onnx')",
        "InferenceSession('model.onnx')",
        "onnxruntime_ep.register()",
    ):
        program = f"try: dropforge.{call}\nexcept dropforge.Error as error: print(error)"
        assert "-m pip install dropforge==" in environment.python(program)


def test_missing_system_packages_are_named(tmp_path):
    line = ["cmake", ROOT, f"-DLLVM_ROOT={tmp_path}", "-DDROPFORGE_WHEEL=ON"]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert "apt-get install llvm-22-dev libmlir-22-dev liblld-22-dev mlir-22-tools" in result.stderr
