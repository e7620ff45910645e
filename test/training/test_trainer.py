"""Losses, optimizers and state, against NumPy."""

import numpy as np
import pytest
from models import assert_close, normal, parse, run_onnxruntime
from trainers import assert_same, compile_for_training, images, linear, network

import dropforge

pytestmark = pytest.mark.usefixtures("target")

X, TARGETS = normal(7, 5), normal(7, 3)
BATCH = {"x": X, "labels": TARGETS}


def find_mse_gradients(weights, x=X, targets=TARGETS):
    error = x @ weights["w"].T + weights["b"] - targets
    return {"w": 2 * error.T @ x / error.size, "b": 2 * error.sum(0) / error.size}


def assert_all_close(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-5, err_msg=name)


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


@pytest.mark.parametrize("prepack", [True, False])
def test_each_step_reads_the_updated_weight(prepack):
    """A weight that was prepacked would give the first loss for ever."""
    module = compile_for_training(linear(), "mse", optimizer="sgd", prepack=prepack)
    trainer = dropforge.Trainer(module, lr=0.1)
    weights = trainer.parameters()
    for _ in range(5):
        outputs = X @ weights["w"].T + weights["b"]
        assert_close(trainer.evaluate({"x": X}), [outputs])
        assert trainer.step(BATCH) == pytest.approx(((outputs - TARGETS) ** 2).mean(), 1e-5)
        weights = {name: weights[name] - 0.1 * g for name, g in find_mse_gradients(weights).items()}
    assert_all_close(trainer.parameters(), weights)


@pytest.mark.cpu_only
def test_only_frozen_weights_are_prepacked():
    nodes = "(float[4, 32] x) => (float[4, 32] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    model = parse(nodes, a=normal(32, 32), b=normal(32, 32, seed=1))
    text = compile_for_training(model, "mse", freeze="a", emit="graph").text
    step = text.split("@backward")[1].split("func.func")[0]
    assert (step.count("df.pack"), step.count("df.matmul"), step.count("df.filter_gradient")) == (
        1,
        2,
        1,
    )
    assert '"a"' not in text


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("sgd", {}),
        ("sgd", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
        ("sgd", {"lr": 0.05, "momentum": 0.8, "nesterov": True, "max_grad_norm": 0.5}),
        ("adam", {}),
        ("adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.3}),
        ("adamw", {}),
        ("adamw", {"lr": 0.1, "weight_decay": 0.3, "max_grad_norm": 2.0}),
    ],
)
def test_optimizers(optimizer, options):
    trainer = dropforge.Trainer(
        compile_for_training(linear(), "mse", optimizer=optimizer), **options
    )
    weights = {name: x.astype(np.float64) for name, x in trainer.parameters().items()}
    first, second = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    lr, momentum = options.get("lr", 1e-3), options.get("momentum", 0)
    decay = options.get("weight_decay", 0.01 if optimizer == "adamw" else 0)
    beta1, beta2 = options.get("betas", (0.9, 0.999))
    for step in range(1, 9):
        if step == 5:
            trainer.lr = lr = 3 * lr
        trainer.step(BATCH)
        gradients = find_mse_gradients(weights)
        norm = np.sqrt(sum((g**2).sum() for g in gradients.values()))
        for name, g in gradients.items():
            g = g * min(options.get("max_grad_norm", np.inf) / (norm + 1e-6), 1)
            if optimizer == "adamw":
                weights[name] *= 1 - lr * decay
            else:
                g = g + decay * weights[name]
            if optimizer == "sgd":
                first[name] = momentum * first[name] + g
                direction = g + momentum * first[name] if "nesterov" in options else first[name]
            else:
                first[name] = beta1 * first[name] + (1 - beta1) * g
                second[name] = beta2 * second[name] + (1 - beta2) * g**2
                root = np.sqrt(second[name] / (1 - beta2**step)) + options.get("eps", 1e-8)
                direction = first[name] / (1 - beta1**step) / root
            weights[name] -= lr * direction
    assert_all_close(trainer.parameters(), weights)
    assert trainer.step_count == 8


def test_gradients_accumulate_until_they_are_applied():
    trainer = dropforge.Trainer(compile_for_training(linear(), "mse", optimizer="sgd"), lr=1)
    before = trainer.parameters()
    trainer.backward({"x": X[:3], "labels": TARGETS[:3]}, scale=3 / 7)
    trainer.backward({"x": X[3:], "labels": TARGETS[3:]}, scale=4 / 7)
    whole = find_mse_gradients(before)
    assert_all_close(trainer.gradients(), whole)
    assert_same(trainer.parameters(), before)

    trainer.step(BATCH)
    assert_all_close(trainer.parameters(), {name: before[name] - 2 * whole[name] for name in whole})
    assert not any(gradient.any() for gradient in trainer.gradients().values())
    trainer.apply()
    assert trainer.step_count == 1


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("mse", lambda x, t: (x - t) ** 2),
        ("l1", lambda x, t: abs(x - t)),
        ("bce", lambda x, t: np.logaddexp(0, x) - x * t),
    ],
)
def test_elementwise_losses(loss, formula):
    logits, targets = np.float32([[0, 200, -200, 1e-3, -3]]), np.float32([[1, 0, 0.5, 1, 0]])
    model = parse("() => (float[1, 5] y) { y = Identity(w) }", w=logits)
    trainer = dropforge.Trainer(compile_for_training(model, loss))
    assert trainer.backward({"labels": targets}) == pytest.approx(formula(logits, targets).mean())
    if loss == "bce":
        expected = ((1 + np.tanh(logits / 2)) / 2 - targets) / 5
        assert_all_close(trainer.gradients(), {"w": expected})


@pytest.mark.parametrize("axis", [None, 1, -3])
def test_cross_entropy_ignores_minus_100(axis):
    model = parse(
        "(float[n, 4, m] x) => (float[n, 4, k] y) { a = Add(x, b)  y = Concat<axis=2>(a, a) }",
        b=normal(4, 1),
    )
    x = normal(3, 4, 2)
    logits = np.moveaxis(np.tile(x + normal(4, 1), 2), axis or -1, -1)
    labels = np.arange(logits[..., 0].size).reshape(logits.shape[:-1]) % 3
    labels[1] = -100
    trainer = dropforge.Trainer(compile_for_training(model, class_axis=axis))
    counted = labels >= 0
    expected = -log_softmax(logits)[counted][np.arange(counted.sum()), labels[counted]].mean()
    assert trainer.backward({"x": x, "labels": labels}) == pytest.approx(expected, 1e-5)
    correct = (logits.argmax(-1) == labels).sum()
    metrics = trainer.measure({"x": x, "labels": labels})
    assert metrics == dropforge.Metrics(pytest.approx(expected, 1e-5), counted.sum(), correct)
    with pytest.raises(dropforge.Error, match="labels"):
        trainer.step({"x": x, "labels": labels[:, :1]})


def test_a_loss_of_the_models_own():
    nodes = """(float[n, 5] x, float[n, 3] t) => (float[n, 3] y, float error) {
        y = Gemm<transB=1>(x, w, b)  d = Sub(y, t)  s = Mul(d, d)
        error = ReduceMean<keepdims=0>(s) }"""
    model = parse(nodes, w=normal(3, 5), b=normal(3))
    trainer = dropforge.Trainer(compile_for_training(model, "output:error"))
    batch = {"x": X, "t": TARGETS}
    assert (
        trainer.backward(batch)
        == trainer.measure(batch).loss
        == pytest.approx(run_onnxruntime(model, batch)[1])
    )
    assert_all_close(trainer.gradients(), find_mse_gradients(trainer.parameters()))


def two_norms(**options):
    """One layer that is applied twice."""
    nodes = """(float[n, 3] x) => (float[n, 3] y) { a = Mul(x, w)
        h, m1, v1 = BatchNormalization<training_mode=1, momentum=0.75>(a, bn_s, bn_b, bn_m, bn_v)
        y, m2, v2 = BatchNormalization<training_mode=1, momentum=0.75>(h, bn_s, bn_b, bn_m, bn_v)
    }"""
    ones = np.ones(3, np.float32)
    return compile_for_training(
        parse(nodes, w=ones, bn_s=2 * ones, bn_b=ones, bn_m=0 * ones, bn_v=ones), "mse", **options
    )


def test_a_marked_batch_norm_moves_towards_the_unbiased_variance():
    nodes = """(float[n, 3] x) => (float[n, 3] y) {
        y, m1, v1 = BatchNormalization<training_mode=1, momentum=0.75>(x, s, b, m, v) }"""
    ones = np.ones(3, np.float32)
    model = parse(nodes, s=ones, b=ones, m=ones, v=ones)
    model.graph.node[0].metadata_props.add(key="dropforge.unbiased_variance")
    trainer, x = dropforge.Trainer(compile_for_training(model, "mse")), 3 * normal(7, 3)
    trainer.backward({"x": x, "labels": TARGETS})
    np.testing.assert_allclose(trainer.parameters()["v"], 0.75 + 0.25 * x.var(0, ddof=1), 1e-5)


@pytest.mark.filterwarnings("ignore:.*tied")
def test_batch_norm_moves_its_statistics():
    trainer = dropforge.Trainer(two_norms())
    x = 3 * normal(7, 3) + 1
    trainer.backward({"x": x, "labels": TARGETS})
    mean, variance = 0.75 * (0.25 * x.mean(0)) + 0.25, 0.75 * (0.75 + 0.25 * x.var(0)) + 0.25 * 4
    assert_all_close(
        {name: trainer.parameters()[name] for name in ("bn_m", "bn_v")},
        {"bn_m": mean, "bn_v": variance},
    )

    def normalize(x):
        return (x - mean) / np.sqrt(variance + 1e-5) * 2 + 1

    assert_close(trainer.evaluate({"x": x}), [normalize(normalize(x))], 1e-4)


@pytest.mark.filterwarnings("ignore:.*tied")
@pytest.mark.parametrize(
    "options", [{"freeze": ["bn_*"]}, {"train": ["w"]}, {"batch_norm": "running"}]
)
def test_a_frozen_batch_norm_keeps_its_statistics_and_passes_gradients(options):
    trainer = dropforge.Trainer(two_norms(**options))
    for _ in range(3):
        trainer.backward({"x": normal(7, 3, seed=5) / 100, "labels": TARGETS})
    assert trainer.gradients()["w"].all()
    assert (trainer.parameters()["bn_m"] == 0).all() and (trainer.parameters()["bn_v"] == 1).all()


def test_dropouts_gradient_has_the_forwards_mask():
    model = parse(
        "() => (float[999] y) { y = Dropout(w, r) }", w=np.ones(999, "f"), r=np.float32(0.5)
    )
    forward = dropforge.Session(dropforge.compile(model, mode="training"), seed=3)
    trainer = dropforge.Trainer(compile_for_training(model, "l1"), lr=0, seed=3)
    for _ in range(3):
        trainer.backward({"labels": np.full(999, -1, "f")})
        assert_close([999 * trainer.gradients()["w"]], forward.run(None, {}))
        trainer.apply()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.array([0, 3, 1, 1])}, "the label 3 is out of range for 3 classes"),
        ({"labels": np.array([0, -1, 1, 1])}, "the label -1 is out of range"),
        ({"labels": np.full(4, -100)}, "the loss is not finite"),
        ({"x": np.full((4, 2, 4, 4), np.nan, "f")}, "the loss is not finite"),
        ({"labels": np.zeros(5, np.int64)}, "'labels' has n = 5"),
        ({"labels": np.zeros(4, "f")}, "'labels' must be int64"),
        ({"x": np.zeros((0, 2, 4, 4), "f"), "labels": np.zeros(0, np.int64)}, "not finite"),
    ],
)
def test_a_bad_batch_leaves_no_trace(change, message):
    module = compile_for_training(network())
    hurt, spared = (dropforge.Trainer(module, seed=1) for _ in range(2))
    for trainer in (hurt, spared):
        for take in (trainer.step, trainer.backward, trainer.step):
            if trainer is hurt:
                with pytest.raises(dropforge.Error, match=message):
                    take(images(4) | change)
            take(images(4))
    assert_same(hurt.parameters(), spared.parameters())


ROOT = "r = Sqrt(w)  y = Mul(r, x)"
NOT_FINITE = {
    "infinity": (ROOT, 1.0),
    "nan": (ROOT, 0.0),
    "matmul": ("h = MatMul(x, w)  a = Abs(h)  r = Sqrt(a)  y = Add(r, x)", 0.0),
    "embedding": ("g = Gather(w, rows)  r = Sqrt(g)  y = Mul(r, x)", 1.0),
    "convolution": (
        "k = Reshape(w, filter)  i = Reshape(x, filter)  c = Conv(i, k)  a = Abs(c)  r = Sqrt(a)"
        "  f = Reshape(r, one)  y = Add(f, x)",
        0.0,
    ),
}


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("clipping", [None, 1.0])
@pytest.mark.parametrize("case", NOT_FINITE)
def test_a_gradient_that_is_not_finite_changes_nothing(case, optimizer, clipping, tmp_path):
    """Each loss is finite, and has a root of 0 in it."""
    nodes, x = NOT_FINITE[case]
    model = parse(
        f"(float[2] x) => (float[2] z) {{ {nodes}  z = Add(y, b) }}",
        w=np.float32([4, 1]), b=normal(2), rows=[0, 0], filter=[1, 1, 2], one=[1],
    )  # fmt: skip
    trainer = dropforge.Trainer(
        compile_for_training(model, "mse", optimizer=optimizer), max_grad_norm=clipping
    )
    trainer.step({"x": np.ones(2, "f"), "labels": np.ones(2, "f")})
    trainer.backward({"x": np.ones(2, "f"), "labels": np.ones(2, "f")})
    trainer.set_parameters({"w": np.float32([0, 1])})
    trainer.save(tmp_path / "before")
    for take in (trainer.step, trainer.backward):
        with pytest.raises(dropforge.Error, match=r"gradient of 'w' is not finite.*in step 2"):
            take({"x": np.full(2, x, "f"), "labels": np.ones(2, "f")})
    trainer.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


@pytest.mark.parametrize(
    ("optimizer", "slope", "passes"), [("adam", 1e20, 1), ("sgd", 1e38, 4), ("adam", 5e18, 4)]
)
def test_gradients_that_would_overflow_later_are_refused(optimizer, slope, passes):
    """Each gradient is finite, but their sum, or Adam's square of that, is not."""
    model = parse("(float[1] x) => (float[1] y) { y = Mul(x, w) }", w=np.zeros(1, "f"))
    trainer = dropforge.Trainer(compile_for_training(model, "output:y", optimizer=optimizer))
    with pytest.raises(dropforge.Error, match="too large to use"):
        for _ in range(passes):
            trainer.backward({"x": np.float32([slope])})


def test_a_running_statistic_that_overflows_changes_nothing():
    nodes = """(float[n, 1] x) => (float[n, 1] y) {
        y, a, c = BatchNormalization<training_mode=1>(x, s, b, mean, variance) }"""
    values = {name: np.ones(1, "f") for name in ("s", "b", "mean", "variance")}
    trainer = dropforge.Trainer(compile_for_training(parse(nodes, **values), "mse"))
    with pytest.raises(dropforge.Error, match="statistic 'variance' is not finite"):
        trainer.step({"x": np.float32([[1e30], [-1e30]]), "labels": np.zeros((2, 1), "f")})
    assert_same(trainer.parameters(), values)


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_a_part_whose_labels_are_all_ignored_adds_nothing(order):
    trainer = dropforge.Trainer(compile_for_training(linear()))
    x, labels = X[:6], np.array([1, 2, -100, -100, 0, -100])
    for part in (slice(2 * index, 2 * index + 2) for index in order):
        batch = {"x": x[part], "labels": labels[part]}
        loss = trainer.backward(batch, scale=trainer.count_terms(batch) / 3)
        assert (loss == 0) == (part.start == 2)
    weights, kept = trainer.parameters(), labels >= 0
    error = np.exp(log_softmax(x @ weights["w"].T + weights["b"]))[kept] - np.eye(3)[labels[kept]]
    assert_all_close(trainer.gradients(), {"w": error.T @ x[kept] / 3, "b": error.mean(0)})


def test_set_parameters_is_the_inverse_of_parameters():
    trainer = dropforge.Trainer(compile_for_training(network()))
    values = {name: abs(normal(*x.shape, seed=9)) for name, x in trainer.parameters().items()}
    assert len(values) == 7
    trainer.set_parameters(values)
    for bad, message in [
        ({"stem_b": normal(7)}, r"is float32 \[7\], but"),
        ({"keep": 1.0}, "'keep'"),
    ]:
        with pytest.raises(dropforge.Error, match=message):
            trainer.set_parameters({"head_b": normal(3), **bad})
    assert_same(trainer.parameters(), values)


@pytest.mark.parametrize(
    ("optimizer", "options", "message"),
    [
        ("sgd", {"betas": (0.9, 0.99)}, "sgd, has no hyperparameter 'betas'"),
        ("sgd", {"eps": 1e-8}, "no hyperparameter 'eps'"),
        ("adam", {"momentum": 0.9}, "no hyperparameter 'momentum'"),
        ("adam", {"betas": (0.9, 1)}, r"beta2 must be in \[0, 1\), but is 1"),
        ("adam", {"betas": 0.9}, "two numbers"),
        ("adam", {"lr": -1}, "lr must be finite and not negative"),
        ("adam", {"lr": "0.1"}, "lr must be a number"),
        ("adam", {"max_grad_norm": 0}, "must be positive"),
    ],
)
def test_bad_hyperparameters(optimizer, options, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.Trainer(compile_for_training(linear(), optimizer=optimizer), **options)


def test_a_module_without_a_loss_cannot_train():
    with pytest.raises(dropforge.Error, match="has no loss"):
        dropforge.Trainer(dropforge.compile(linear(), mode="training"))


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ("h = Mul(x, w)  s = Floor(h)  y = Mul(s, v)", {},
         r"node 's' \(Floor\): this op has no gradient.*'w'"),
        ("h = Mul(x, w)  s = ArgMax(h)  c = Cast<to=1>(s)  y = Mul(c, v)", {},
         r"\(ArgMax\): this op has no"),
        ("r = ReduceMean<keepdims=0>(w)  s = Sigmoid(r)  h = Mul(x, w)  y = Dropout(h, s)", {},
         "no gradient for its ratio"),
        ("y = Relu(x)", {}, "depends on no floating-point initializer"),
        ("y = Mul(x, w)", {"freeze": ["*"]}, "no parameter to train"),
        ("y = Mul(x, w)", {"freeze": ["stem.*"]}, r"freeze=\['stem.\*'\] matches no initializer"),
        ("y = Mul(x, w)", {"train": ["v"]}, r"train=\['v'\] matches no float initializer that"),
        ("y = Mul(x, w)", {"loss": "hinge"}, "loss must be one of"),
        ("y = Mul(x, w)", {"loss": "output:z"}, "names the output 'z', but the model has 'y'"),
        ("y = Mul(x, w)", {"loss": "output:y"}, r"must be one number, but has shape \[2, 3\]"),
        ("y = Mul(x, w)", {"class_axis": 2}, "has no class axis 2"),
        ("y = Mul(x, w)", {"loss": "l1", "class_axis": 0}, "only to cross-entropy"),
        ("y = Mul(x, w)", {"optimizer": "lion"}, "optimizer must be one of"),
        ("y = Mul(x, w)", {"mode": "auto"}, "loss=... needs mode='training'"),
        ("y = Mul(x, w)", {"loss": None, "freeze": "w"}, "freeze=... needs loss="),
        ("h = Mul(x, w)  y = Less(h, x)", {"train": "w"}, "must hold floats, but is bool"),
        ("c = Cast<to=1>(half)  y = Mul(x, c)", {}, "'half' is float16"),
        ("y, a, b = BatchNormalization<training_mode=1>(x, w, v, v, v)", {},
         "statistic 'v' cannot be updated"),
    ],
)  # fmt: skip
def test_refusals(nodes, options, message):
    weights = {"w": normal(3), "v": normal(3), "half": normal(3, dtype=np.float16)}
    model = parse(f"(float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}", **weights)
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(model, **{"mode": "training", "loss": "cross-entropy", **options})


@pytest.mark.parametrize("stage", ["import", "graph"])
@pytest.mark.parametrize("options", [{}, {"tiles_for": "x86-64-v4", "reuse_buffers": False}])
def test_a_training_module_compiles_from_its_ir(tmp_path, stage, options):
    compile_for_training(network(), emit=stage).save(tmp_path / "model.mlir")
    modules = [
        compile_for_training(network()),
        dropforge.compile(tmp_path / "model.mlir", **options),
    ]
    trainers = [dropforge.Trainer(module, seed=1) for module in modules]
    for trainer in trainers:
        trainer.backward(images(9))
    assert_all_close(*(trainer.gradients() for trainer in trainers))


def test_lasting_noise_gets_a_warning():
    nodes = """(float[2, 3] x) => (float[2, 3] y) {
        h = Mul(x, w)  u = RandomNormalLike(h)  y = Add(h, u) }"""
    with pytest.warns(UserWarning, match="stay random"):
        compile_for_training(parse(nodes, w=normal(3)))


def test_a_parameter_that_has_diverged_is_named():
    trainer = dropforge.Trainer(compile_for_training(linear(), "mse", optimizer="sgd"), lr=1e39)
    trainer.step(BATCH)
    with pytest.raises(dropforge.Error, match="in step 2, since 'w' is not finite"):
        trainer.step(BATCH)
