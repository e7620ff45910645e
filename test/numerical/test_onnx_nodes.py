"""ONNX's own test data, for every op that the importer has."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dropforge

pytestmark = pytest.mark.usefixtures("target")

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"

# What the importer refuses by name. Anything else must compile, and be right.
REFUSALS = (
    "unsupported op", "the element type", "only tensors are supported", "is a sequence",
    "a base of type int",
    "(MaxPool): its output", "'qk_matmul_output' is not", "'nonpad_kv_seqlen' is not",
    "'antialias' is not", "'keep_aspect_ratio_policy' other", "'tf_crop_and_resize' is not",
)  # fmt: skip
# These expect NumPy's generator, which the specification does not ask for. test_dropout.py and
# test_random.py test the same ops against their distributions.
OTHER_GENERATOR = {
    "test_training_dropout", "test_training_dropout_mask",
    "test_training_dropout_default", "test_training_dropout_default_mask",
    "test_bernoulli", "test_bernoulli_double", "test_bernoulli_seed",
    "test_bernoulli_expanded", "test_bernoulli_double_expanded", "test_bernoulli_seed_expanded",
}  # fmt: skip
# These align corners to a fractional length. The specification, PyTorch and ONNX Runtime use the
# result's, and test_layers.py compares with the last.
FRACTIONAL_LENGTH = {
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}
PASSING = 1144


def load_tensors(folder, kind, count):
    paths = [folder / "test_data_set_0" / f"{kind}_{index}.pb" for index in range(count)]
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def compute(folder):
    """Return the outputs, or None if the model is refused for one of the known reasons."""
    try:
        return compile_and_run(folder)
    except dropforge.Error as error:
        if any(reason in str(error) for reason in REFUSALS):
            return None
        raise


def compile_and_run(folder):
    model = onnx.load(folder / "model.onnx")
    try:
        module = dropforge.compile(model)
    except dropforge.Error as error:
        if "--constant" not in str(error):
            raise
        module = None
    names = [value.name for value in model.graph.input]
    inputs = dict(zip(names, load_tensors(folder, "input", len(names)), strict=True))
    if module is None:
        op = model.graph.node[0].op_type
        kinds = "if" if op in ("Resize", "Upsample") else "i"
        settings = [name for name in names[1:] if inputs[name].dtype.kind in kinds]
        fixed = names if len(names) == 1 or op == "Range" else settings
        module = dropforge.compile(model, constants={name: inputs.pop(name) for name in fixed})
    return dropforge.Session(module, threads=1).run(None, inputs)


def test_node_tests():
    passed = 0
    for folder in sorted((DATA / "node").iterdir()):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*in training mode")
            outputs = (
                None if folder.name in OTHER_GENERATOR | FRACTIONAL_LENGTH else compute(folder)
            )
        if outputs is None:
            continue
        for found, expected in zip(
            outputs, load_tensors(folder, "output", len(outputs)), strict=True
        ):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), folder.name
            np.testing.assert_allclose(
                found.astype("d"), expected.astype("d"), 1e-3, 1e-6, err_msg=folder.name
            )
        passed += 1
    assert passed == PASSING


def test_vgg19_has_dropout_only_before_the_passes():
    path = DATA / "light" / "light_vgg19.onnx"
    assert dropforge.compile(path, emit="import").text.count("df.dropout") == 2
    assert "dropout" not in dropforge.compile(path, emit="graph").text


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet"])
def test_light_model(name):
    session = dropforge.Session(dropforge.compile(DATA / "light" / f"light_{name}.onnx"))
    (image,) = session.get_inputs()
    count = np.prod(image.shape)
    x = (np.arange(count).reshape(image.shape) / count).astype(np.float32)
    expected = numpy_helper.to_array(onnx.load_tensor(DATA / "light" / f"light_{name}_output_0.pb"))
    np.testing.assert_allclose(session.run(None, {image.name: x})[0], expected, rtol=1e-3)
