"""A frozen weight is stored once, and serves the forward pass, the backward pass and the export."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import TILES, assert_close, normal, parse, run_onnxruntime

import dropforge

OPTIONS = {"mode": "training", "loss": "mse", "train": "gain"}


def compile_below(nodes, depth, columns, options=None, **weights):
    """Trains a gain before the `nodes`, which compute `y` from `h`."""
    signature = f"(float[m,{depth}] x) => (float[m,{columns}] y)"
    model = parse(f"{signature} {{ h = Mul(x, gain) {nodes} }}", gain=normal(depth), **weights)
    return model, dropforge.compile(model, **OPTIONS, **(options or {}))


def check_gradient(module, matrix, counts=(1, 2, 7, 50), tolerance=2e-5):
    """The model is `(x * gain) @ matrix`."""
    (depth, columns), matrix = matrix.shape, matrix.astype(np.float64)
    for rows in counts:
        x, labels, trainer = (
            normal(rows, depth),
            normal(rows, columns, seed=1),
            dropforge.Trainer(module),
        )
        trainer.backward({"x": x, "labels": labels})
        dy = 2 * (x * normal(depth) @ matrix - labels) / labels.size
        terms = dy @ matrix.T * x
        expected = terms.sum(0).astype(np.float32)
        assert_close([trainer.gradients()["gain"]], [expected], tolerance, abs(terms).mean())


def check_export(model, module, folder):
    """An untrained export has the very bytes of the file's weights."""
    dropforge.Trainer(module).export_onnx(folder / "exported.onnx")
    exported = onnx.load(folder / "exported.onnx").graph.initializer
    assert {x.name: (x.data_type, list(x.dims), x.raw_data) for x in exported} == {
        x.name: (x.data_type, list(x.dims), x.raw_data) for x in model.graph.initializer
    }


def count_copies(model, module, folder):
    """The module's size over the model's, less an allowance for code."""
    module.save(folder / "model.so")
    return ((folder / "model.so").stat().st_size - 150_000) / model.ByteSize()


def four_bits(depth, columns, accuracy=4, block=32):
    """The operands of a MatMulNBits, and the matrix that they stand for."""
    blocks = -(-depth // block)
    codes = np.random.default_rng(0).integers(0, 16, (columns, blocks, block), np.uint8)
    scales = abs(normal(columns, blocks)) / 8 + np.float32(0.01)
    matrix = ((codes - 8.0) * scales[..., None]).reshape(columns, -1)[:, :depth].T
    sizes = f"K={depth}, N={columns}, block_size={block}"
    node = f"com.microsoft.MatMulNBits<{sizes}, accuracy_level={accuracy}>"
    return node, {"codes": codes[..., ::2] | codes[..., 1::2] << 4, "scales": scales}, matrix


@pytest.mark.parametrize("tiles", TILES)
@pytest.mark.parametrize(
    ("depth", "columns"), [(64, 64), (37, 101), (80, 1100), (700, 3), (2, 600)]
)
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_matrix_of_any_shape_gives_the_gradient_and_the_export(
    tiles, depth, columns, transposed, tmp_path
):
    matrix = normal(depth, columns)
    weights = np.ascontiguousarray(matrix.T) if transposed else matrix
    options = {"tiles_for": tiles, "guard_pages": True}
    model, module = compile_below(
        f"y = Gemm<transB={transposed}>(h, w)", depth, columns, options, w=weights
    )
    check_gradient(module, matrix)
    check_export(model, module, tmp_path)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("nodes", ["y = MatMul(h, w)", "t = Transpose(w)  y = MatMul(h, t)"])
def test_a_matrix_is_stored_once(nodes, tmp_path):
    matrix = normal(512, 512)
    model, module = compile_below(nodes, 512, 512, w=matrix)
    assert count_copies(model, module, tmp_path) < 1.05
    check_gradient(module, matrix.T if "Transpose" in nodes else matrix, [5])
    check_export(model, module, tmp_path)


@pytest.mark.parametrize("tiles", TILES)
@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (96, 45), (50, 70), (1024, 1024)])
def test_four_bits_stay_quantised(tiles, depth, columns, tmp_path):
    node, weights, matrix = four_bits(depth, columns)
    options = {"tiles_for": tiles, "guard_pages": True}
    model, module = compile_below(
        f"y = {node}(h, codes, scales)", depth, columns, options, **weights
    )
    assert count_copies(model, module, tmp_path) < 1.05
    check_gradient(module, matrix)
    check_export(model, module, tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "has_zero"), [(1, False), (1, True), (0, True)])
def test_dequantised_weights_stay_quantised(dtype, axis, has_zero, tmp_path):
    limits, rng = ml_dtypes.iinfo(dtype), np.random.default_rng(0)
    codes = rng.integers(limits.min, limits.max + 1, (1024, 1000))
    shape, blocks = ((1000,), "") if axis == 1 else ((8, 1000), ", block_size=128")
    scale = abs(normal(*shape)) / 64 + np.float32(0.01)
    zero = rng.integers(limits.min, limits.max + 1, shape) * has_zero
    nodes = f"w = DequantizeLinear<axis={axis}{blocks}>(codes, scale, zero)  y = MatMul(h, w)"
    weights = {"codes": codes.astype(dtype), "scale": scale, "zero": zero.astype(dtype)}
    model, module = compile_below(nodes, 1024, 1000, **weights)
    if axis == 0:
        zero, scale = zero.repeat(128, 0), scale.repeat(128, 0)
    assert count_copies(model, module, tmp_path) < 1.05
    check_gradient(module, (codes - zero) * scale.astype(np.float64), [1, 20])
    check_export(model, module, tmp_path)


def test_half_precision_weights_are_stored_once(tmp_path):
    matrix = normal(768, 768, dtype=np.float16)
    model, module = compile_below("f = Cast<to=1>(w)  y = MatMul(h, f)", 768, 768, w=matrix)
    assert count_copies(model, module, tmp_path) < 1.05
    check_gradient(module, matrix, [1, 20])
    check_export(model, module, tmp_path)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_large_weights_that_half_precision_holds_take_half_the_bytes(dtype, tmp_path):
    matrix = normal(3000, 3000).astype(dtype).astype(np.float32)
    model, module = compile_below("y = MatMul(h, w)", 3000, 3000, w=matrix)
    assert count_copies(model, module, tmp_path) < 0.55
    check_gradient(module, matrix, [9])
    check_export(model, module, tmp_path)


@pytest.mark.parametrize("bits", [32, 4])
@pytest.mark.parametrize("is_tied", [True, False])
def test_an_embedding_is_stored_once(bits, is_tied, tmp_path):
    node, weights, matrix = four_bits(160, 5003, accuracy=0)
    if bits == 4:
        weights["shape"] = [5003, 80]
        look_up = """t = Reshape(codes, shape)
            e = com.microsoft.GatherBlockQuantized<block_size=32>(t, ids, scales)"""
        head = f"{node}(h, codes, scales)"
    else:
        weights = {"table": np.ascontiguousarray(matrix.T, np.float32)}
        look_up, head = "e = Gather(table, ids)", "Gemm<transB=1>(h, table)"
    nodes = f"{{ {look_up}  h = Mul(e, gain)  y = {head if is_tied else 'Identity(h)'} }}"
    model = parse("(int64[m] ids) => (float[m,n] y)" + nodes, gain=normal(160), **weights)
    module = dropforge.compile(model, **OPTIONS)
    assert count_copies(model, module, tmp_path) < 1.05
    check_export(model, module, tmp_path)

    ids, trainer = np.array([0, 5002, 77, 4999, 77]), dropforge.Trainer(module)
    rows, last = matrix.T[ids], matrix if is_tied else np.eye(160)
    y = rows * normal(160) @ last
    trainer.backward({"ids": ids, "labels": np.zeros(y.shape, np.float32)})
    gradient = (2 * y / y.size @ last.T * rows).sum(0)
    found = [trainer.evaluate({"ids": ids})[0], trainer.gradients()["gain"]]
    assert_close(found, [y.astype(np.float32), gradient.astype(np.float32)])


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize(
    ("size", "attributes", "groups"),
    [(3, "pads=[1,1,1,1]", 1), (3, "strides=[2,2]", 1), (1, "strides=[1,1]", 1), (3, "group=2", 2)],
)
def test_a_convolution_and_its_batch_norm(size, attributes, groups, tmp_path):
    channels = 512 if size == 1 else 192
    nodes = f"""(float[m,{channels},8,8] x) => (float[m,c,h,w] y) {{
        g = Mul(x, gain)  v = Conv<{attributes}>(g, filter)
        y = BatchNormalization(v, scale, bias, mean, variance) }}"""
    norm = {
        name: 1 + abs(normal(channels, seed=len(name)))
        for name in ("scale", "bias", "mean", "variance")
    }
    weights = normal(channels, channels // groups, size, size) / 32
    model = parse(nodes, gain=np.ones((1, 1, 1), np.float32), filter=weights, **norm)
    module = dropforge.compile(model, **OPTIONS)
    assert count_copies(model, module, tmp_path) < 1.05
    check_export(model, module, tmp_path)

    # The model is linear in its gain, so two runs give the derivative.
    x, trainer = normal(2, channels, 8, 8), dropforge.Trainer(module)
    (y,), (offset,) = (run_onnxruntime(model, {"x": own}) for own in (x, 0 * x))
    trainer.backward({"x": x, "labels": np.zeros_like(y)})
    assert_close(trainer.evaluate({"x": x}), [y], 1e-4)
    assert trainer.gradients()["gain"].item() == pytest.approx((2 * y * (y - offset)).mean(), 1e-4)
