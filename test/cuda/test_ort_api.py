"""ONNX Runtime's providers, values and IO binding on the simulated GPU."""

import gc

import gpu
import numpy as np
import pytest
from gpu import Tensor
from models import assert_close, normal, parse

import dropforge as ort

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = normal(3, 4)
MODEL = parse("(float[n,4] x) => (float[n,4] y, float[n,4] z) { y = Neg(x)  z = Add(x, x) }")


@pytest.fixture(autouse=True)
def first_gpu(stand_in):
    gpu.use_gpu(0)


@pytest.fixture
def session():
    return ort.InferenceSession(MODEL, providers=[CUDA], cuda_graphs=False)


def describe(tensor):
    return "cuda", 0, np.float32, tensor.whole.shape, tensor.start


def test_the_list_of_providers_is_followed(calls):
    options = {"device_id": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    with pytest.warns(UserWarning, match=f"'TensorrtExecutionProvider' is not .* {CUDA} is used"):
        session = ort.InferenceSession(MODEL, None, ["TensorrtExecutionProvider", (CUDA, options)])
    assert session.get_provider_options() == {CUDA: options | {"device_id": "0"}, CPU: {}}
    for providers, used in [(None, [CUDA, CPU]), ([CPU, CUDA], [CPU, CUDA]), ([CUDA], [CUDA, CPU])]:
        if providers:
            session.set_providers(providers)
        calls.clear()
        assert_close(session.run(None, {"x": X}), [-X, 2 * X])
        assert session.get_providers() == used
        assert (calls("cuLaunchKernel") > 0) == (used[0] == CUDA)
    assert ort.InferenceSession(MODEL).get_providers() == [CPU]
    assert ort.InferenceSession(MODEL, target="cuda").get_providers() == [CUDA, CPU]


def test_the_state_moves_with_the_session():
    model = parse("(float[2] x, float[2] s) => (float[] y, float[] t) { t = Add(s, x) y = Neg(t) }")
    session = ort.InferenceSession(model, state={"s": "t"})
    session.run(None, {"x": [1, 2]})
    session.set_providers([CUDA])
    assert session.run(None, {"x": [1, 1]})[0].tolist() == [-2, -3]


def test_a_gpu_that_cannot_load_the_module_falls_back(monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "refused_ptx")
    with pytest.warns(UserWarning, match=f"{CPU} is used: .*a planted fault"):
        session = ort.InferenceSession(MODEL, providers=[CUDA, CPU])
    assert session.get_providers() == [CPU]
    assert_close(session.run(None, {"x": X}), [-X, 2 * X])

    session.disable_fallback()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.EPFail, match="a planted fault"):
        session.set_providers([CUDA])
    assert_close(session.run(None, {"x": X}), [-X, 2 * X])
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(ort.Error, match="a planted fault"):
        ort.InferenceSession(MODEL, options, [CUDA])


def test_another_gpu_is_refused():
    with pytest.raises(ort.Error, match="CUDA_VISIBLE_DEVICES"):
        ort.InferenceSession(MODEL, providers=[(CUDA, {"device_id": 1})])
    with pytest.raises(ort.Error, match="CUDA_VISIBLE_DEVICES"):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda", 1)


def test_a_value(calls):
    value = ort.OrtValue.ortvalue_from_numpy(X, "cuda")
    other = ort.OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32, "cuda")
    assert (value.device_name(), value.shape()) == ("cuda", [3, 4])
    other.update_inplace(value)
    value.update_inplace(2 * X)
    assert_close([other.numpy(), value.numpy()], [X, 2 * X])

    address, capsule = value.data_ptr(), value.__dlpack__()
    calls.clear()
    del value
    gc.collect()
    tensor = gpu.open_capsule(capsule)
    assert (tensor.data, tensor.device_type, calls("cuMemFree")) == (address, 2, 0)
    del capsule
    assert calls("cuMemFree") == 1


def test_a_value_views_another_librarys_tensor(session):
    tensor = Tensor(X, stream=gpu.make_stream())
    value = ort.OrtValue.from_dlpack(tensor)
    assert value.data_ptr() == tensor.start
    assert_close([value.numpy(), *session.run(["y"], {"x": value})], [X, -X])
    with pytest.raises(ort.Error, match="must be contiguous"):
        ort.OrtValue.from_dlpack(Tensor(X, np.transpose))


def test_a_binding_on_the_gpu_copies_nothing(session, calls):
    x, y = Tensor(X, stream=gpu.make_stream()), Tensor(np.zeros_like(X))
    binding = session.io_binding()
    binding.bind_input("x", *describe(x))
    binding.bind_output("y", *describe(y))
    binding.bind_output("z", "cuda")
    for scale in (1, 3):
        x.upload(scale * X)  # This stays queued in a stream that the session does not know of.
        binding.synchronize_inputs()
        calls.clear()
        session.run_with_iobinding(binding)
        assert calls("cuMemcpy") == 0 and calls("cuLaunchKernel") > 0
        assert_close([y.read_whole()], [-scale * X])
        assert_close(binding.copy_outputs_to_cpu(), [-scale * X, 2 * scale * X])
    assert [x.device_name() for x in binding.get_outputs()] == ["cuda", "cuda"]


def test_an_output_is_the_next_input(session):
    binding, values = session.io_binding(), [ort.OrtValue.ortvalue_from_numpy(X, "cuda")]
    for _ in range(3):
        binding.bind_ortvalue_input("x", values[-1])
        binding.bind_output("z", "cuda")
        session.run_with_iobinding(binding)
        values += binding.get_outputs()
    assert_close([x.numpy() for x in values], [X, 2 * X, 4 * X, 8 * X])


@pytest.mark.parametrize("provider", [CPU, CUDA])
@pytest.mark.parametrize("devices", ["cpu cpu cuda", "cuda cuda cpu", "cuda cpu cpu"])
def test_tensors_on_either_device(provider, devices):
    session, (of_x, of_y, of_z) = ort.InferenceSession(MODEL, None, [provider]), devices.split()
    binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(0 * X, of_y)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X, of_x))
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("z", of_z)
    session.run_with_iobinding(binding)
    z = binding.get_outputs()[1]
    assert z.device_name() == of_z
    assert_close([y.numpy(), z.numpy()], [-X, 2 * X])


def test_the_callers_stream_is_followed():
    stream = gpu.make_stream()
    session = ort.InferenceSession(MODEL, None, [(CUDA, {"user_compute_stream": str(stream)})])
    x, y = Tensor(X, stream=stream), Tensor(np.zeros_like(X), stream=stream)
    binding = session.io_binding()
    binding.bind_input("x", *describe(x))
    binding.bind_output("y", *describe(y))
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [-X])
