"""`InferenceSession` and its options. A test that takes `ort` runs in ONNX Runtime too."""

import copy
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_close, normal, parse, run_onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

import dropforge

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X, W = normal(3, 4), normal(4, 300)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model = parse("(float[n,4] x) => (float[n,300] y) { y = MatMul(x, w) }", w=W)
    model.producer_name, model.model_version, model.doc_string = "tester", 7, "Multiplies."
    onnx.helper.set_model_props(model, {"names": "['cat', 'ü']"})
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="w.bin")
    return folder / "model.onnx"


def describe(session):
    return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]


def assert_multiplies(session):
    assert_close(session.run(["y"], {"x": X.tolist()}, None), [X @ W])


def test_descriptions(ort, path):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 3)
    options.add_free_dimension_override_by_name("of_another_model", 5)
    session = ort.InferenceSession(path, options)
    assert describe(session) == [("x", "tensor(float)", [3, 4]), ("y", "tensor(float)", [3, 300])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.version, meta.description) == ("tester", 7, "Multiplies.")
    assert meta.custom_metadata_map == {"names": "['cat', 'ü']"}
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert_multiplies(session)


def test_sizes_have_the_files_names(ort):
    model = parse("""(float[?,n] x, float[x_dim0] u) =>
        (float[] y, float[rows,twice] z, float[?,?] w, int64[] i, float[?,?] j) {
        y = Neg(x)  z = Concat<axis=1>(x, x)  w = Abs(x)  i = NonZero(u)  j = Identity(z) }""")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "u_dim0"
    model.graph.output[1].type.tensor_type.shape.dim[1].dim_param = "n + n"
    session = ort.InferenceSession(model.SerializeToString())
    assert {name: shape for name, _, shape in describe(session)[:-1]} == {
        "x": [None, "n"], "u": ["u_dim0"],
        "y": [None, "n"], "z": ["rows", "n + n"], "w": [None, "n"], "i": [1, None],
    }  # fmt: skip
    assert session.get_modelmeta().custom_metadata_map == {}


def test_a_file_without_a_version(ort):
    model = parse("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model.metadata_props.add(key="onnx.model_version", value="first")
    meta = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert (meta.version, meta.custom_metadata_map) == (2**63 - 1, {"onnx.model_version": "first"})


@pytest.mark.parametrize(
    ("providers", "options"),
    [
        ("CPUExecutionProvider", None),
        (["CPUExecutionProvider"], []),
        (["CPUExecutionProvider"], [None]),
    ],
)
@pytest.mark.filterwarnings("ignore:Specified provider", "ignore:Duplicate provider")
def test_slips_in_the_providers_are_forgiven(ort, providers, options):
    model = parse("(float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()
    session = ort.InferenceSession(model, None, providers, options)
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_a_replaced_file_is_not_mixed_with_the_open_model(tmp_path):
    def save(gain):
        inputs = ", ".join(f"float[n{i},2] x{i}" for i in range(4))
        outputs = ", ".join(f"float[] y{i}" for i in range(4))
        nodes = " ".join(f"s{i} = Squeeze(x{i})  y{i} = Mul(s{i}, gain)" for i in range(4))
        model = parse(f"({inputs}) => ({outputs}) {{ {nodes} }}", gain=np.float32([gain]))
        onnx.save(model, tmp_path / "new.onnx")
        return (tmp_path / "new.onnx").replace(tmp_path / "model.onnx")

    def run(rows):
        return session.run(None, {f"x{i}": np.ones((rows, 2), np.float32) for i in range(4)})[0]

    with pytest.warns(dropforge.CompileWarning):
        session = dropforge.InferenceSession(save(1))
    save(100)
    with pytest.raises(dropforge.Error, match="has changed since the session was opened"):
        run(1)
    assert (run(2) == 1).all()


def test_a_model_is_not_saved_in_the_ort_format(tmp_path):
    options = dropforge.SessionOptions(optimized_model_filepath=tmp_path / "model.ort")
    with pytest.raises(dropforge.Error, match="ORT format"):
        dropforge.InferenceSession(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), options)
    assert not any(tmp_path.iterdir())


def test_a_property_cannot_stand_in_for_the_declared_shapes():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.helper.set_model_props(model, {"onnx.declared_shapes": "{"})
    assert dropforge.InferenceSession(model).get_inputs()[0].shape == [2]


def test_options_have_every_field_of_onnx_runtimes():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(dropforge, kind)(), getattr(onnxruntime, kind)()
        fields = {x: getattr(theirs, x) for x in dir(theirs) if not callable(getattr(theirs, x))}
        for name, value in fields.items():
            if not name.startswith("_"):
                assert getattr(ours, name) == getattr(value, "value", value), name
        with pytest.raises(AttributeError):
            ours.intra_op_threads = 1
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = getattr(onnxruntime, kind).__members__
        assert getattr(dropforge, kind).__members__ == {x: int(members[x]) for x in members}


def test_tuning_is_accepted(ort, path):
    ort.disable_telemetry_events()
    ort.set_default_logger_verbosity(0)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT
    options.use_deterministic_compute, options.enable_mem_reuse = True, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 3)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="absent"):
        options.get_session_config_entry("absent")
    providers = [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]
    session = ort.InferenceSession(
        path, options, providers, disabled_optimizers=["NchwcTransformer"]
    )
    options.intra_op_num_threads = 2
    assert session.get_session_options().intra_op_num_threads == 1
    assert (session._providers, session.get_provider_options()) == ([CPU], {CPU: {}})
    assert session.end_profiling() == ""
    assert_multiplies(session)


def test_what_is_ignored_but_may_be_missed_warns(path):
    options = dropforge.SessionOptions(enable_profiling=True)
    with pytest.warns(UserWarning) as caught:
        dropforge.InferenceSession(path, options, quantise="int8")
    assert "'quantise'" in str(caught[0].message) and "trace" in str(caught[1].message)
    assert {x.filename for x in caught} == {__file__}


def test_what_would_change_a_result_is_refused(path):
    options, value = dropforge.SessionOptions(), dropforge.OrtValue.ortvalue_from_numpy(W)
    with pytest.raises(dropforge.Error, match=r"add_initializer is not supported.*weights="):
        options.add_initializer("w", value)
    with pytest.raises(dropforge.Error, match="add_external_initializers is not supported"):
        options.add_external_initializers(["w"], [value])
    with pytest.raises(dropforge.Error, match="ORT format"):
        options.add_session_config_entry("session.save_model_format", "ORT")
    with pytest.raises(dropforge.Error, match=r"must be a dropforge\.SessionOptions"):
        dropforge.InferenceSession(path, onnxruntime.SessionOptions())


def test_the_saved_model_runs(path, tmp_path):
    options = dropforge.SessionOptions(optimized_model_filepath=str(tmp_path / "saved.onnx"))
    dropforge.InferenceSession(path, options)
    assert_close(run_onnxruntime(tmp_path / "saved.onnx", {"x": X}), [X @ W])


def test_settings_of_the_process(path, monkeypatch):
    for name in ("seed", "threads"):
        monkeypatch.setattr(dropforge._ort.environment.defaults, name, 0)
    dropforge.set_seed(41)
    dropforge.set_global_thread_pool_sizes(3, 1)
    options = dropforge.SessionOptions(intra_op_num_threads=1, use_per_session_threads=False)
    session = dropforge.InferenceSession(path, options)
    assert (session.seed, session.threads) == (41, 3)


@pytest.mark.parametrize("first", [CUDA, "TensorrtExecutionProvider", "NoSuchProvider"])
def test_a_missing_provider_falls_back(ort, path, first, monkeypatch):
    monkeypatch.setattr(dropforge._ort.providers, "has_gpu", lambda: False)
    with pytest.warns(UserWarning, match=f"provider '{first}' is not"):
        session = ort.InferenceSession(path, providers=[first, CPU], provider_options=[{}, {}])
    assert session.get_providers() == [CPU]
    session.set_providers([CPU])
    assert_multiplies(session)


@pytest.mark.parametrize(
    ("providers", "options"), [([CPU], [{}, {}]), ([(CPU, {})], [{}]), ([3], None), ({CPU}, None)]
)
def test_a_malformed_list_of_providers(ort, path, providers, options):
    with pytest.raises(ValueError, match="provider"):
        ort.InferenceSession(path, None, providers, options, enable_fallback=0)


def test_errors_have_onnx_runtimes_classes(ort, tmp_path):
    graph = "(float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    session, stop = ort.InferenceSession(parse(graph).SerializeToString()), ort.RunOptions()
    feed, stop.terminate = {"x": X[0], "i": [0]}, True
    unknown_op = parse("(float x) => (float y) { y = Foo(x) }").SerializeToString()
    for expected, fail in [
        (ValueError, lambda: session.run(None, {"x": X[0]})),
        (native.InvalidArgument, lambda: session.run(None, feed | {"x": X})),
        (native.InvalidArgument, lambda: session.run(None, feed | {"i": [9]})),
        (native.InvalidArgument, lambda: session.run(["z"], feed)),
        (native.Fail, lambda: session.run(None, feed, stop)),
        (native.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "absent.onnx")),
        (native.InvalidProtobuf, lambda: ort.InferenceSession(b"not a model")),
        (native.InvalidGraph, lambda: ort.InferenceSession(unknown_op)),
    ]:
        with pytest.raises(expected) as caught:
            fail()
        if expected is not ValueError:
            own = getattr(ort.capi.onnxruntime_pybind11_state, expected.__name__)
            assert isinstance(caught.value, own)


def test_an_error_is_still_dropforges_and_can_be_pickled(path):
    with pytest.raises(dropforge.Error) as caught:
        dropforge.InferenceSession(path).run(None, {})
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin), twin.code) == (
        caught.type,
        str(caught.value),
        "invalid-argument",
    )


def test_a_pickled_session_finds_its_file(path, tmp_path, monkeypatch):
    monkeypatch.chdir(path.parent)
    session = dropforge.InferenceSession(path.name, dropforge.SessionOptions(1), dims={"n": 3})
    monkeypatch.chdir(tmp_path)
    session.label = "kept"
    twin = pickle.loads(pickle.dumps(session))
    assert (twin.threads, twin.label, describe(twin)) == (1, "kept", describe(session))
    assert_multiplies(twin)


def test_a_copy_continues_from_the_state():
    model = parse("(float[2] x, float[2] s) => (float[] y, float[] t) { t = Add(s, x) y = Neg(t) }")
    session = dropforge.InferenceSession(model.SerializeToString(), state={"s": "t"})
    session.run(None, {"x": [1, 2]})
    for own in (copy.deepcopy(session), session):
        assert own.run(None, {"x": [1, 1]})[0].tolist() == [-2, -3]


def test_run_async(ort, path):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(path, options)

    def callback(outputs, data, error):
        calls.put(([x.copy() for x in outputs], data, error, threading.get_ident()))

    session.run_async(["y"], {"x": X}, callback, "first")
    outputs, data, error, thread = calls.get(timeout=60)
    assert_close(outputs, [X @ W])
    assert (data, error) == ("first", "") and thread != threading.get_ident()
    session.run_async(None, {"x": W}, callback, "second")
    outputs, data, error, _ = calls.get(timeout=60)
    assert (outputs, data) == ([], "second") and "300" in error


@pytest.fixture
def squeezer():
    model = parse("(float[n,m] x) => (float[] y) { s = Squeeze(x)  y = Neg(s) }")
    with pytest.warns(dropforge.CompileWarning, match="rank"):
        return dropforge.InferenceSession(model, variants=False)


def test_threads_share_each_specialised_module(squeezer, monkeypatch):
    compiled, compile = [], dropforge._ort.specialiser.compile_quietly

    def record(model, **options):
        compiled.append(tuple(options["ranks"]))
        return compile(model, **options)

    monkeypatch.setattr(dropforge._ort.specialiser, "compile_quietly", record)
    inputs = [normal(*shape, seed=n) for n in range(40) for shape in ((1, 3), (2, 3), (2, 1))]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda x: squeezer.run(None, {"x": x})[0], inputs))
    assert_close(found, [-np.squeeze(x) for x in inputs])
    assert len(compiled) == len(set(compiled)) > 1


def test_a_binding_is_specialised_too(squeezer):
    binding, x, y = squeezer.io_binding(), normal(1, 3), np.zeros(3, np.float32)
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", dropforge.OrtValue.ortvalue_from_numpy(y))
    squeezer.run_with_iobinding(binding)
    assert_close([y], [-x[0]])
