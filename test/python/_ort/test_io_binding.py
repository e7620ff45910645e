"""`IOBinding` and `OrtValue` on the CPU. A test that takes `ort` runs in ONNX Runtime too."""

import tracemalloc
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from models import assert_close, normal, parse
from onnx import TensorProto

import dropforge

X = normal(3, 4)
GRAPH = """(float[n,4] x) => (float[n,4] y, float[n,4] z, int64[2,?] where) {
    y = Neg(x)  z = Add(x, x)  r = Relu(x)  where = NonZero(r) }"""


@cache
def open_session(ort):
    return ort.InferenceSession(parse(GRAPH).SerializeToString())


def describe(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


def test_a_value_shares_its_arrays_memory(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 4], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 48)
    assert value.is_tensor() and value.has_value() and not value.is_sparse_tensor()
    views = [value.numpy(), np.asarray(value), np.from_dlpack(value)]
    assert {x.ctypes.data for x in views} == {value.data_ptr(), array.ctypes.data}
    assert ort.OrtValue.from_dlpack(array).data_ptr() == array.ctypes.data
    value.update_inplace(np.asfortranarray(2 * X))
    assert_close([array], [2 * X])
    with pytest.raises(RuntimeError):
        value.update_inplace(X[:1])


def test_values_of_a_type(ort):
    for element in (np.int32, TensorProto.INT32):
        value = ort.OrtValue.ortvalue_from_shape_and_type([2, 5], element)
        assert (value.shape(), value.numpy().dtype) == ([2, 5], np.int32)
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    graph = "(bfloat16[3,4] x) => (float[3,4] y) { y = Cast<to=1>(x) }"
    found = ort.InferenceSession(parse(graph).SerializeToString()).run(None, {"x": value})
    assert_close(found, [bits.view(ml_dtypes.bfloat16).astype(np.float32)])


def test_run_with_ort_values(ort):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    found = open_session(ort).run_with_ort_values(["z", "y"], feed)
    assert_close([x.numpy() for x in found], [2 * X, -X])
    assert len(open_session(ort).run_with_ort_values(None, feed)) == 3


def test_addresses_are_read_and_written_in_each_run(ort):
    session, x, y = open_session(ort), X.copy(), np.zeros_like(X)
    binding = ort.IOBinding(session)
    binding.bind_input("x", *describe(x))
    binding.bind_output("z")
    binding.bind_output("y", *describe(y))
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    values, copies = binding.get_outputs(), binding.copy_outputs_to_cpu()
    assert values[1].data_ptr() == y.ctypes.data
    x += 1
    session.run_with_iobinding(binding)
    assert_close([values[0].numpy(), y, *copies], [2 * x, -x, 2 * X, -X])


def test_binding_an_output_again_leaves_the_old_value(ort):
    session = open_session(ort)
    binding, values = session.io_binding(), [ort.OrtValue.ortvalue_from_numpy(X)]
    for _ in range(2):
        binding.bind_ortvalue_input("x", values[-1])
        binding.bind_output("z")
        session.run_with_iobinding(binding)
        values += binding.get_outputs()
    assert_close([x.numpy() for x in values], [X, 2 * X, 4 * X])
    binding.clear_binding_outputs()
    assert binding.get_outputs() == []


def test_a_buffer_for_an_output_whose_shape_depends_on_values(ort):
    session, expected = open_session(ort), np.array(np.nonzero(X > 0))
    binding, where = session.io_binding(), np.zeros_like(expected, order="C")
    binding.bind_cpu_input("x", X)
    binding.bind_output("where", *describe(where))
    for _ in range(2):
        where[...] = -1
        session.run_with_iobinding(binding)
        assert_close([where], [expected])


def test_an_output_may_be_the_input(ort):
    session, value = open_session(ort), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_close([value.numpy()], [-X])


def test_misuse(ort):
    session, short = open_session(ort), np.zeros((1, 4), np.float32)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="absent"):
        binding.bind_cpu_input("absent", X)
    with pytest.raises(ValueError, match="element_type"):
        binding.bind_output("y", buffer_ptr=short.ctypes.data)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    binding.bind_output("y", *describe(short))
    with pytest.raises(RuntimeError, match=r"1, ?4"):
        session.run_with_iobinding(binding)
    assert not short.any()
    with pytest.raises(ValueError, match="session"):
        ort.InferenceSession(parse(GRAPH).SerializeToString()).run_with_iobinding(binding)


def test_what_onnx_runtime_does_not_check():
    binding = open_session(dropforge).io_binding()
    for address in (0, X.ctypes.data + 1):
        with pytest.raises(dropforge.Error, match="aligned address"):
            binding.bind_input("x", "cpu", 0, np.float32, [3, 4], address)
    with pytest.raises(dropforge.Error, match="packs int4"):
        binding.bind_input("x", "cpu", 0, TensorProto.INT4, [3, 4], X.ctypes.data)
    with pytest.raises(dropforge.Error, match="'cpu' or 'cuda', but is 'dml'"):
        binding.bind_output("y", "dml")
    with pytest.raises(dropforge.Error, match=r"float32 \[3, 4\], but is given int32"):
        dropforge.OrtValue.ortvalue_from_numpy(X).update_inplace(X.astype(np.int32))
    binding.bind_output("y")
    with pytest.raises(dropforge.Error, match="no value until"):
        binding.copy_outputs_to_cpu()


def test_an_allocated_output_follows_the_inputs_shape():
    session = open_session(dropforge)
    binding = session.io_binding()
    binding.bind_output("y")
    for x in (X, X[:1], X[:0]):
        binding.bind_input("x", *describe(x))
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), [-x])


def test_nothing_is_copied(monkeypatch):
    session, x = open_session(dropforge), -np.ones((250_000, 4), np.float32)
    binding, y = session.io_binding(), np.zeros_like(x)
    monkeypatch.delattr(dropforge.OrtValue, "update_inplace")
    tracemalloc.start()
    binding.bind_input("x", *describe(x))
    binding.bind_output("y", *describe(y))
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 100 and (y == 1).all()
