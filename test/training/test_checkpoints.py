"""Checkpoints, and deploying what was trained."""

import numpy as np
import onnx
import pytest
from models import assert_close, normal, parse, run, run_onnxruntime
from trainers import (
    assert_same,
    compile_for_training,
    images,
    linear,
    network,
    read_safetensors,
    write_safetensors,
)

import dropforge

pytestmark = pytest.mark.usefixtures("target")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def train(module, steps=3, **options):
    trainer = dropforge.Trainer(module, **options)
    for step in range(steps):
        trainer.step(images(8, step))
    return trainer


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [("adamw", {"max_grad_norm": 1}), ("sgd", {"momentum": 0.9}), ("sgd", {})],
)
@pytest.mark.parametrize("steps", [0, 3])
def test_resuming_is_exact_on_any_thread_count(path, optimizer, options, steps, target):
    module = compile_for_training(network(), optimizer=optimizer)
    straight = train(module, steps, lr=0.01, threads=1, **options)
    straight.backward(images(5))
    straight.save(path)
    resumed = train(module, threads=3, **options)
    resumed.load(path)
    count = 700 if target == "cpu" else 20  # Enough to be split among a CPU's threads.
    for step in range(3):
        resumed.evaluate(images(50))
        assert resumed.step(images(count, step)) == straight.step(images(count, step))
    assert_same(resumed.parameters(), straight.parameters())


def test_format_1(path):
    """The test writes the file itself, so that it stays what a release has stored."""
    w, b, half = normal(3, 5), np.zeros(3, "f"), np.float32(0.5)
    tensors = {"w": w, "b": b}
    for name, x in list(tensors.items()):
        tensors[f"dropforge.exp_avg.{name}"] = np.full_like(x, 4)
        tensors[f"dropforge.exp_avg_sq.{name}"] = np.full_like(x, 6)
        tensors[f"dropforge.gradient.{name}"] = np.full_like(x, 0)
    numbers = {
        "format": 1, "optimizer": "adam", "seed": 2**64 - 1, "passes": 9, "step": 1, "lr": 0.75,
        "weight_decay": 0, "max_grad_norm": "inf", "beta1": half, "beta2": half, "eps": 0,
    }  # fmt: skip
    metadata = {f"dropforge.{key}": str(value) for key, value in numbers.items()}
    write_safetensors(path, tensors, metadata)
    trainer = dropforge.Trainer(compile_for_training(linear(), optimizer="adam"))
    trainer.load(path)
    trainer.save(path)
    stored, stored_metadata = read_safetensors(path)
    assert_same(stored, tensors)
    assert stored_metadata == metadata
    trainer.apply()  # The moments become 2 and 3, each with a bias of 0.75.
    assert_close(list(trainer.parameters().values()), [w - 1, b - 1])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (linear(), {}, "has no tensor 'w'"),
        (
            network(classes=4),
            {},
            r"'head_w' is float32 \[3, 96\], but the model's 'head_w' is float32 \[4",
        ),
        (network(), {"freeze": "head_b"}, "the tensor 'head_b', which this module does not train"),
        (network(), {"optimizer": "adam"}, "optimizer is adamw, but the module's is adam"),
    ],
    ids=["names", "shapes", "frozen", "optimizer"],
)
def test_a_checkpoint_of_another_model_is_refused(path, model, options, message):
    train(compile_for_training(network())).save(path)
    trainer = dropforge.Trainer(compile_for_training(model, **options))
    before = trainer.parameters()
    with pytest.raises(dropforge.Error, match=message):
        trainer.load(path)
    assert_same(trainer.parameters(), before)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "the file is empty"),
        (lambda whole: whole[:100], "truncated in its header"),
        (lambda whole: whole[:-1], "which is truncated"),
        (lambda whole: b"PK\3\4" + whole[9:], "zip archive"),
        (lambda whole: whole.replace(b'"shape"', b'"shapy"', 1), "header is damaged"),
        (lambda whole: whole.replace(b"[3,96]", b"[4,96]", 1), "does not match its bytes"),
        (lambda whole: whole.replace(b'format":"1"', b'format":"2"'), "format 2.*upgrade"),
        (lambda whole: whole.replace(b'step":"3"', b'step":"x"'), "its step is 'x'"),
        (lambda whole: whole.replace(b"dropforge.format", b"dropforge.formal"), "not a checkpoint"),
        (
            lambda whole: whole.replace(b"exp_avg_sq.", b"exp_avg_sx."),
            "no tensor 'dropforge.exp_avg_sq",
        ),
    ],
)
def test_a_damaged_checkpoint_is_refused(path, damage, message):
    trainer = train(compile_for_training(network()))
    trainer.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dropforge.Error, match=f"run.safetensors: .*{message}"):
        trainer.load(path)


def test_a_failed_save_keeps_the_old_file(path):
    trainer = train(compile_for_training(network()))
    trainer.save(path)
    good = path.read_bytes()
    trainer.set_parameters({"head_b": np.float32([0, np.nan, 0])})
    for write in (trainer.save, trainer.export_onnx):
        with pytest.raises(dropforge.Error, match="'head_b' is no longer finite"):
            write(path)
    assert path.read_bytes() == good and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("freeze", [[], ["stem_*"]])
def test_every_way_to_deploy_gives_the_trainers_results(path, freeze):
    trainer = train(compile_for_training(network(), freeze=freeze), lr=0.05)
    inputs = {"x": images(5)["x"]}
    expected = trainer.evaluate(inputs)
    trainer.save(path)
    assert_close(run(network(), inputs, mode="inference", weights=path), expected)

    exported, emitted = path.with_name("exported.onnx"), path.with_name("emitted.onnx")
    trainer.export_onnx(exported)
    dropforge.compile(network(), weights=path, emit="onnx").save(emitted)
    for file in (exported, emitted):
        onnx.checker.check_model(file, full_check=True)
        assert not {"Dropout", "RandomUniformLike"} & {
            node.op_type for node in onnx.load(file).graph.node
        }
        assert_close(run_onnxruntime(file, inputs), expected)
        assert_close(run(file, inputs), expected)


def test_an_export_holds_its_external_weights_and_fixed_inputs(tmp_path):
    nodes = """(float[n, 3] x, float[3] c) => (float[n, 3] y, bool[n, 3] kept) {
        h = Mul(x, w)  d, kept = Dropout(h, ratio, on)  y = Add(d, c) }"""
    model = parse(nodes, w=normal(3), ratio=np.float32(0.5), on=True)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0)
    options = {"dims": {"n": 2}, "constants": {"c": np.ones(3, "f")}}
    exported = onnx.load(
        dropforge.compile(tmp_path / "in.onnx", emit="onnx", **options), "protobuf"
    )
    assert exported.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    x = normal(2, 3)
    assert_close(run_onnxruntime(exported, {"x": x}), [x * normal(3) + 1, np.ones((2, 3), bool)])


def test_weights_from_a_plain_file(path):
    write_safetensors(path, {"b": np.zeros(3, "f")})
    assert_close(run(linear(), {"x": normal(2, 5)}, weights=path), [normal(2, 5) @ normal(3, 5).T])
    assert (
        not dropforge.Trainer(compile_for_training(linear(), weights=path)).parameters()["b"].any()
    )
    for tensors, message in [
        ({"c": normal(3)}, "has the tensor 'c', but the model has no such initializer"),
        ({"w": normal(5, 3)}, r"'w' is float32 \[3, 5\], but .* as float32 \[5, 3\]"),
        ({"b": np.zeros(3)}, r"as float64 \[3\]"),
    ]:
        write_safetensors(path, tensors)
        with pytest.raises(dropforge.Error, match=message):
            dropforge.compile(linear(), weights=path)


def test_a_second_stage_keeps_the_first_ones_weights(path):
    first = path.with_name("first.safetensors")
    train(compile_for_training(network()), lr=0.05).save(first)
    module = compile_for_training(network(), weights=first, train="head_*")
    second = train(module)
    second.save(path)
    inputs = {"x": images(5)["x"]}
    assert_close(run(network(), inputs, mode="inference", weights=path), second.evaluate(inputs))
    dropforge.Trainer(module).load(path)

    train(compile_for_training(network(), train="head_*")).save(path)
    with pytest.raises(dropforge.Error, match="the frozen weight 'stem_b' is not the one"):
        second.load(path)


@pytest.mark.parametrize(
    ("optimizer", "options", "name"),
    [("sgd", {"momentum": 0.9}, "momentum_buffer"), ("adam", {}, "exp_avg")],
)
def test_an_unused_momentum_decays_to_zero(optimizer, options, name, tmp_path):
    """Rounding alone would leave the momentum at a subnormal number for ever."""
    module = compile_for_training(linear(), "mse", optimizer=optimizer)
    trainer, labels = dropforge.Trainer(module, **options), normal(2, 3)
    for step in range(1100):
        trainer.step({"x": normal(2, 5) * (step == 0), "labels": labels})
    trainer.save(tmp_path / "a.safetensors")
    assert not read_safetensors(tmp_path / "a.safetensors")[0][f"dropforge.{name}.w"].any()
