"""Real models for cuda, which are not run. Their SASS is read, and their library calls planned."""

import numpy as np
import pytest
import workloads
import zoo
from machine_code import ARCHITECTURES, disassemble, list_faults
from models import BUILD
from networks import compile_for_cuda

import dropforge

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers")


@pytest.fixture
def log(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_PLANS_ONLY", "1")
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "log"))
    return tmp_path / "log"


def assert_efficient(model, **options):
    for architecture in ARCHITECTURES:
        kernels = disassemble(model, architecture, **options)
        assert list_faults(kernels, "loss" in options) == [], architecture
        assert any(kernel.find(r"LDG\..*128") for kernel in kernels), architecture


def assert_planned(module, log):
    assert ("cuDNN conv" in module.report) == ("planned a convolution" in log.read_text())
    assert "cublasLtMatmul\n" in log.read_text()


@pytest.mark.parametrize("name", zoo.ZOO)
def test_zoo(name, log):
    folder = zoo.export(name, BUILD / "models")
    assert_efficient(folder / "model.onnx")
    module = compile_for_cuda(folder / "model.onnx")
    dropforge.Session(module).run(None, dict(np.load(folder / "inputs.npz")))
    assert_planned(module, log)


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workload(name, log, tmp_path):
    workloads.build(name).export(tmp_path)
    options = {"mode": "training", "loss": "cross-entropy"}
    assert_efficient(tmp_path / "model.onnx", **options)
    module = compile_for_cuda(tmp_path / "model.onnx", **options)
    dropforge.Trainer(module).step(dict(np.load(tmp_path / "batch.npz")))
    assert_planned(module, log)
