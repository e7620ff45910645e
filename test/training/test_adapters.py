"""Low-rank adapters on each kind of product: their outputs, gradients, exports and deployment."""

import numpy as np
import onnx
import pytest
from models import assert_close, branch, normal, parse, run, run_onnxruntime
from philox import dropout_mask

import dropforge

K, N, RANK, ALPHA = 32, 48, 4, 6.0
SCALE = ALPHA / RANK
OPTIONS = {"mode": "training", "loss": "mse", "lora_rank": RANK, "lora_alpha": ALPHA}
X, LABELS = normal(5, K), normal(5, N, seed=1)
FIRST = normal(K, K) / 6

CODES = np.clip(3 * normal(K, N), -7, 7).astype(np.int8)
STEPS = np.linspace(0.02, 0.05, N, dtype="f")
W, BIAS = CODES * STEPS, normal(N)
NIBBLES = (CODES.T + 8).astype(np.uint8)
CONSTANTS = {
    "w": W, "wt": W.T, "w16": W.astype("e"), "codes": CODES, "codes_t": CODES.T, "steps": STEPS,
    "zeros": np.zeros(N, np.int8), "bias": BIAS, "step": np.float32(0.04), "zero": np.uint8(128),
    "out_step": np.float32(0.06), "sum_bias": (BIAS / STEPS / 0.04).astype(np.int32),
    "nibbles": (NIBBLES[:, ::2] | NIBBLES[:, 1::2] << 4).reshape(N, 1, K // 2),
}  # fmt: skip
DYNAMIC = "q, s, z = DynamicQuantizeLinear(h)"
STATIC = "q = QuantizeLinear(h, step, zero)"
FLOAT_FORMS = {
    "matmul": "[layer] y = MatMul(h, w)",
    "transposed": "t = Transpose(wt)  u = Identity(t)  [layer] y = MatMul(h, u)",
    "cast": "c = Cast<to=1>(w16)  [layer] y = MatMul(h, c)",
    "left": "t = Transpose(h)  [layer] p = MatMul(wt, t)  y = Transpose(p)",
    "gemm": "[layer] y = Gemm<transB=1, alpha=0.5, beta=2.0>(h, wt, bias)",
    "gemm_trans_a": "t = Transpose(h)  [layer] y = Gemm<transA=1>(t, w)",
    "fused_matmul": "[layer] y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(h, wt)",
}
QUANTIZED_FORMS = {
    "weight_only": "d = DequantizeLinear(codes, steps)  [layer] y = MatMul(h, d)",
    "n_bits": f"""[layer] y = com.microsoft.MatMulNBits<K={K}, N={N}, bits=4, block_size=32>(
        h, nibbles, steps)""",
    "qdq": f"""{STATIC}  a = DequantizeLinear(q, step, zero)  d = DequantizeLinear(codes, steps)
        [layer] y = MatMul(a, d)""",
    "integer": f"""{DYNAMIC}  [layer] i = MatMulInteger(q, codes, z, zeros)  f = Cast<to=1>(i)
        both = Mul(s, steps)  y = Mul(f, both)""",
    "integer_two_scales": f"""{DYNAMIC}  [layer] i = MatMulInteger(q, codes, z)  f = Cast<to=1>(i)
        g = Mul(steps, f)  y = Mul(g, s)""",
    "dynamic": "[layer] y = com.microsoft.DynamicQuantizeMatMul(h, codes, steps, zeros, bias)",
    "to_float": f"""{DYNAMIC}
        [layer] y = com.microsoft.MatMulIntegerToFloat(q, codes, s, steps, z, zeros, bias)""",
    "qlinear": f"""{STATIC}
        [layer] r = QLinearMatMul(q, step, zero, codes, steps, zeros, out_step, zero)
        y = DequantizeLinear(r, out_step, zero)""",
    "qgemm": f"""{STATIC}
        [layer] y = com.microsoft.QGemm<transB=1>(
            q, step, zero, codes_t, steps, zeros, sum_bias)""",
}


def two_layers(form, opset=21):
    nodes = f"(float[m,{K}] x) => (float[m,{N}] y) {{ h = MatMul(x, first)  {form} }}"
    used = {name: value for name, value in CONSTANTS.items() if name in form}
    return parse(nodes, opset, first=FIRST, **used)


def randomize(trainer):
    """Gives each B values, and returns the parameters."""
    values = trainer.parameters()
    for seed, name in enumerate(values):
        if name.endswith("lora_B"):
            values[name] = normal(*values[name].shape, seed=seed) / 8
    trainer.set_parameters(values)
    return values


def check_deployment(model, trainer, inputs, folder, tolerance=1e-5):
    """The export and the checkpoint must both give the trainer's outputs. Returns the export."""
    expected = trainer.evaluate(inputs)
    trainer.export_onnx(folder / "tuned.onnx")
    trainer.save(folder / "run.safetensors")
    exported = onnx.load(folder / "tuned.onnx")
    onnx.checker.check_model(exported)
    assert_close(run_onnxruntime(exported, inputs), expected, tolerance)
    deployed = run(model, inputs, mode="inference", weights=folder / "run.safetensors")
    assert_close(deployed, expected, tolerance)
    return exported


def list_ops(model):
    return sorted(node.op_type for node in model.graph.node)


@pytest.mark.parametrize("kind", FLOAT_FORMS | QUANTIZED_FORMS)
def test_each_product_trains_and_deploys(kind, tmp_path):
    model = two_layers((FLOAT_FORMS | QUANTIZED_FORMS)[kind])
    trainer = dropforge.Trainer(dropforge.compile(model, lora=["first", "layer"], **OPTIONS))
    tolerance = 2e-3 if kind == "cast" else 2e-5
    assert_close(trainer.evaluate({"x": X}), run_onnxruntime(model, {"x": X}), tolerance)

    a0, b0, a1, b1 = randomize(trainer).values()
    assert (a1.shape, b1.shape) == ((RANK, K), (N, RANK))
    (y,) = trainer.evaluate({"x": X})
    trainer.backward({"x": X, "labels": LABELS})
    # Activations are rounded in the forward pass, and gradients pass straight through that.
    is_rounded = kind in QUANTIZED_FORMS and kind not in ("weight_only", "n_bits")
    weight = W * (0.5 if kind in ("gemm", "fused_matmul") else 1) + SCALE * (b1 @ a1).T
    h = X @ (FIRST + SCALE * (b0 @ a0).T)
    offset = {"gemm": 2, "dynamic": 1, "to_float": 1, "qgemm": 1}.get(kind, 0) * BIAS
    assert_close([y], [h @ weight + offset], 0.1 if is_rounded else tolerance, floor=1)
    dy = 2 * (y - LABELS) / y.size
    dh = dy @ weight.T
    found = list(trainer.gradients().values())
    assert_close(found[:2], [SCALE * b0.T @ dh.T @ X, SCALE * dh.T @ X @ a0.T], 5 * tolerance)
    expected = [SCALE * b1.T @ dy.T @ h, SCALE * dy.T @ h @ a1.T]
    assert_close(found[2:], expected, 0.1 if is_rounded else 5 * tolerance)

    exported = check_deployment(model, trainer, {"x": X}, tmp_path, tolerance)
    if kind in FLOAT_FORMS:
        assert list_ops(exported) == list_ops(model)
    else:
        stored = {x.name: x.data_type for x in exported.graph.initializer}
        assert {stored.get("codes"), stored.get("codes_t"), stored.get("nibbles")} & {2, 3}


@pytest.mark.parametrize("kind", [x for x in QUANTIZED_FORMS if x != "qgemm"])
def test_gradients_pass_a_quantized_layer_that_the_export_leaves_as_it_is(kind, tmp_path):
    model = two_layers(QUANTIZED_FORMS[kind])
    trainer = dropforge.Trainer(dropforge.compile(model, lora="first", **OPTIONS))
    a, _ = randomize(trainer).values()
    trainer.backward({"x": X, "labels": LABELS})
    dh = 2 * (trainer.evaluate({"x": X})[0] - LABELS) / LABELS.size @ W.T
    assert_close([trainer.gradients()["first.lora_B"]], [SCALE * dh.T @ X @ a.T], 1e-4)
    exported = check_deployment(model, trainer, {"x": X}, tmp_path, 2e-5)
    assert list_ops(exported) == list_ops(model)
    assert exported.opset_import == model.opset_import


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("kind", ["matmul", "integer", "qlinear"])
def test_old_opsets(kind, opset, tmp_path):
    model = two_layers((FLOAT_FORMS | QUANTIZED_FORMS)[kind], opset)
    trainer = dropforge.Trainer(dropforge.compile(model, lora="*", lora_dropout=0.25, **OPTIONS))
    randomize(trainer)
    trainer.step({"x": X, "labels": LABELS})
    check_deployment(model, trainer, {"x": X}, tmp_path, 2e-5)


def test_a_starts_uniform_and_different_and_b_starts_at_zero():
    nodes = "(float[m,256] x) => (float[m,256] y) { h = MatMul(x, u)  y = MatMul(h, v) }"
    model = parse(nodes, u=normal(256, 256), v=normal(256, 256, seed=1))
    both, one = (
        dropforge.Trainer(dropforge.compile(model, mode="training", loss="mse", lora=glob))
        for glob in "*v"
    )
    values = both.parameters()
    assert list(values) == ["u.lora_A", "u.lora_B", "v.lora_A", "v.lora_B"]
    a = values["v.lora_A"]
    assert a.shape == (8, 256)
    assert 0.99 / 16 < abs(a).max() <= 1 / 16
    assert a.std() == pytest.approx(1 / 16 / np.sqrt(3), rel=0.05)
    assert abs(np.corrcoef(a.ravel(), values["u.lora_A"].ravel())[0, 1]) < 0.1
    assert not values["v.lora_B"].any()
    np.testing.assert_array_equal(one.parameters()["v.lora_A"], a)


def test_dropout_applies_only_to_the_adapters_input_and_only_in_training():
    model = parse(f"(float[m,{K}] x) => (float[m,{N}] y) {{ y = MatMul(x, w) }}", w=W)
    module = dropforge.compile(model, lora="w", lora_dropout=0.25, **OPTIONS)
    trainer = dropforge.Trainer(module, seed=3)
    a, b = randomize(trainer).values()
    assert_close(trainer.evaluate({"x": X}), [X @ W + SCALE * X @ a.T @ b.T])
    kept = X * dropout_mask(X.shape, 0.25, seed=3) / 0.75
    expected = np.mean((X @ W + SCALE * kept @ a.T @ b.T - LABELS) ** 2)
    assert trainer.backward({"x": X, "labels": LABELS}) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "double"])
def test_the_adapters_of_any_float_base_are_float32(dtype, tmp_path):
    numpy_type = np.dtype(dtype)
    nodes = f"({dtype}[m,{K}] x) => ({dtype}[m,{N}] y) {{ y = MatMul(x, w) }}"
    model, x = parse(nodes, w=W.astype(numpy_type)), X.astype(numpy_type)
    trainer = dropforge.Trainer(dropforge.compile(model, lora="w", **OPTIONS))
    a, b = randomize(trainer).values()
    assert a.dtype == b.dtype == np.float32
    assert_close(trainer.evaluate({"x": x}), [(X @ (W + SCALE * a.T @ b.T)).astype(x.dtype)], 4e-3)
    losses = [trainer.step({"x": x, "labels": LABELS.astype(x.dtype)}) for _ in range(9)]
    assert losses[-1] < losses[0]
    assert list_ops(check_deployment(model, trainer, {"x": x}, tmp_path, 4e-3)) == ["MatMul"]


def test_a_convolution_has_the_adapter_that_peft_gives_it(tmp_path):
    nodes = """(float[n,3,9,8] x) => (float[n,6,5,6] y) {
        y = Conv<strides=[2, 1], pads=[1, 0, 1, 0]>(x, w, bias) }"""
    w, inputs = normal(6, 3, 3, 3), {"x": normal(2, 3, 9, 8)}
    model = parse(nodes, w=w, bias=normal(6))
    trainer = dropforge.Trainer(dropforge.compile(model, lora="w", **OPTIONS))
    a, b = randomize(trainer).values()
    assert (a.shape, b.shape) == ((RANK, 3, 3, 3), (6, RANK, 1, 1))
    merged = parse(nodes, w=w + SCALE * np.tensordot(b[:, :, 0, 0], a, 1), bias=normal(6))
    assert_close(trainer.evaluate(inputs), run_onnxruntime(merged, inputs))
    assert list_ops(check_deployment(model, trainer, inputs, tmp_path)) == ["Conv"]


FILTER = np.clip(30 * normal(4, 4, 3, 3), -127, 127).astype(np.int8)
FUSED = {
    "gemm": (
        (5, K),
        'y = com.microsoft.FusedGemm<activation="Tanh", beta=0.5>(x, w, bias)',
        {"w": W, "bias": BIAS},
    ),
    "conv": (
        (2, 4, 5, 5),
        'y = com.microsoft.FusedConv<activation="Tanh">(x, w)',
        {"w": normal(4, 4, 3, 3) / 6},
    ),
    "attention": (
        (2, 5, K),
        "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, bias)",
        {"w": W, "bias": BIAS},
    ),
    "uneven_attention": (
        (2, 5, K),
        "y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[12, 12, 24]>(x, w, bias)",
        {"w": W, "bias": BIAS},
    ),
    "quantized_attention": (
        (2, 5, K),
        """q, s, z = DynamicQuantizeLinear(x)
           y = com.microsoft.QAttention<num_heads=2>(q, w, bias, s, steps, "", z)""",
        {"w": CODES, "bias": BIAS, "steps": STEPS},
    ),
    "integer_conv": (
        (2, 4, 5, 5),
        """q, s, z = DynamicQuantizeLinear(x)  i = ConvInteger(q, w, z)  f = Cast<to=1>(i)
           both = Mul(s, step)  y = Mul(f, both)""",
        {"w": (FILTER // 2 + 64).astype(np.uint8), "step": np.float32(0.01)},
    ),
    "qlinear_conv": (
        (2, 4, 5, 5),
        """q = QuantizeLinear(x, step, zero)
           r = QLinearConv(q, step, zero, w, steps, zeros, step, zero, bias)
           y = DequantizeLinear(r, step, zero)""",
        {"w": FILTER, "step": np.float32(0.04), "zero": np.uint8(128), "steps": STEPS[:4] / 5}
        | {"zeros": np.zeros(4, np.int8), "bias": np.int32([900, -700, 0, 50])},
    ),
}


@pytest.mark.parametrize("kind", FUSED)
def test_a_product_inside_a_larger_op(kind, tmp_path):
    shape, nodes, weights = FUSED[kind]
    result = ",".join("?" * len(shape))
    model = parse(f"(float{list(shape)} x) => (float[{result}] y) {{ {nodes} }}", **weights)
    inputs = {"x": normal(*shape)}
    (before,) = run_onnxruntime(model, inputs)
    trainer = dropforge.Trainer(dropforge.compile(model, lora="w", **OPTIONS), lr=0.01)
    assert_close(trainer.evaluate(inputs), [before], 1e-4)
    losses = [trainer.step(inputs | {"labels": 0 * before}) for _ in range(10)]
    assert losses[-1] < 0.98 * losses[0]
    check_deployment(model, trainer, inputs, tmp_path, 1e-4)


def test_merging_into_a_tied_head_leaves_the_embedding_as_it_is(tmp_path):
    nodes = f"""(int64[m] ids) => (float[m,{N}] y) {{
        h = Gather("embed.weight", ids)  t = Transpose("embed.weight")
        ["/lm_head/MatMul"] y = MatMul(h, t) }}"""
    model, inputs = parse(nodes, **{"embed.weight": W.T}), {"ids": np.arange(7)}
    trainer = dropforge.Trainer(dropforge.compile(model, lora="lm_head", **OPTIONS))
    values = randomize(trainer)
    update = SCALE * values["lm_head.lora_B"] @ values["lm_head.lora_A"]
    assert_close(trainer.evaluate(inputs), [W.T[:7] @ (W + update.T)])
    assert list_ops(check_deployment(model, trainer, inputs, tmp_path)) == list_ops(model)


@pytest.mark.parametrize(("glob", "layer"), [("w", "w"), ("late", "late")])
def test_a_shared_weight_has_one_adapter_for_the_products_that_match(glob, layer, tmp_path):
    nodes = f"""(float[m,{K}] x) => (float[m,{K}] y) {{
        [early] h = MatMul(x, w)  [late] y = MatMul(h, w) }}"""
    model = parse(nodes, w=FIRST)
    trainer = dropforge.Trainer(dropforge.compile(model, lora=glob, **OPTIONS))
    values = randomize(trainer)
    assert list(values) == [f"{layer}.lora_A", f"{layer}.lora_B"]
    a, b = values.values()
    adapted = FIRST + SCALE * a.T @ b.T
    assert_close(trainer.evaluate({"x": X}), [X @ (adapted if glob == "w" else FIRST) @ adapted])
    exported = check_deployment(model, trainer, {"x": X}, tmp_path)
    assert len(exported.graph.initializer) == (1 if glob == "w" else 2)


def test_products_in_both_branches_share_their_adapter(tmp_path):
    choice = branch("r = MatMul(x, w)", "p = MatMul(x, w)  r = Neg(p)", f"float[m,{N}] r")
    model = parse(f"(float[m,{K}] x, bool c) => (float[m,{N}] y) {{ y = {choice} }}", w=W)
    trainer = dropforge.Trainer(dropforge.compile(model, lora="w", **OPTIONS))
    a, b = randomize(trainer).values()
    inputs = {"x": X, "c": np.array(False)}
    assert_close(trainer.evaluate(inputs), [-X @ (W + SCALE * a.T @ b.T)])
    check_deployment(model, trainer, inputs, tmp_path)


@pytest.mark.parametrize("storage", ["constant_node", "optional_input", "ir_version_3"])
def test_a_weight_that_is_no_plain_initializer(storage, tmp_path):
    extra = "" if storage == "constant_node" else f", float[{K},{N}] w"
    model = parse(f"(float[m,{K}] x{extra}) => (float[m,{N}] y) {{ y = MatMul(x, w) }}", 8, w=W)
    if storage == "constant_node":
        value = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    model.ir_version = 3 if storage == "ir_version_3" else 10
    trainer = dropforge.Trainer(dropforge.compile(model, lora="w", **OPTIONS))
    a, b = randomize(trainer).values()
    assert_close(trainer.evaluate({"x": X}), [X @ (W + SCALE * a.T @ b.T)])
    check_deployment(model, trainer, {"x": X}, tmp_path)
