"""What a run with low-rank adapters trains, and the files that it writes and reads."""

import json

import numpy as np
import onnx
import pytest
from models import assert_close, command, normal, parse, run, run_onnxruntime
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dropforge

TRAINING = {"mode": "training", "loss": "mse"}
BATCH = {"x": normal(6, 64), "labels": normal(6, 3)}
INPUTS = {"x": BATCH["x"]}
QUERY, VALUE = "block.0.query", "block.0.value"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encoder(scope="/"):
    """Has the names that the TorchScript exporter gives, with a wrapper's `scope` before them."""
    head = scope[1:].replace("/", ".") + "head"
    nodes = f"""(float[m,64] x) => (float[m,3] y) {{
        ["{scope}block.0/query/MatMul"] q = MatMul(x, "onnx::MatMul_1")
        n = BatchNormalization(q, gain, shift, mean, variance)  h = Tanh(n)
        ["{scope}block.0/value/MatMul"] v = MatMul(h, "onnx::MatMul_2")
        ["{scope}head/MatMul"] p = MatMul(v, "onnx::MatMul_3")  y = Add(p, "{head}.bias") }}"""
    weights = {
        "onnx::MatMul_1": normal(64, 64) / 8, "onnx::MatMul_2": normal(64, 32) / 8,
        "onnx::MatMul_3": normal(32, 3), f"{head}.bias": normal(3), "gain": normal(64),
        "shift": normal(64, seed=1), "mean": normal(64, seed=2), "variance": 1 + abs(normal(64)),
    }  # fmt: skip
    return parse(nodes, **weights)


def train(model=None, steps=3, **options):
    options = TRAINING | {"lora": ["*query", "*value"], "lora_rank": 2} | options
    trainer = dropforge.Trainer(dropforge.compile(model or encoder(), **options), lr=0.05)
    for _ in range(steps):
        trainer.step(BATCH)
    trainer.save("run.safetensors")
    return trainer


def name_factors(*layers):
    return {f"{layer}.lora_{factor}" for layer in layers for factor in "AB"}


def test_a_glob_finds_the_weight_that_the_exporter_renamed():
    head = {"head.bias", "onnx::MatMul_3"}
    assert train(train="head.*").parameters().keys() == name_factors(QUERY, VALUE) | head


@pytest.mark.parametrize("option", ["train", "freeze"])
def test_without_adapters_such_a_glob_gets_a_warning(option):
    message = rf"{option}.* misses the weight of 'head', which the file calls 'onnx::MatMul_3'"
    with pytest.warns(dropforge.CompileWarning, match=message):
        dropforge.compile(encoder(), **TRAINING, **{option: "head.*"})


@pytest.mark.parametrize("suffix", ["_transposed", "_Transposed_quantized"])
def test_a_layers_name_has_no_suffix_that_a_tool_added(suffix):
    nodes = f'(float[m,64] x) => (float[m,3] y) {{ y = MatMul(x, "fc.weight{suffix}") }}'
    model = parse(nodes, **{f"fc.weight{suffix}": normal(64, 3)})
    assert train(model, lora="fc").parameters().keys() == name_factors("fc")


def test_a_checkpoint_holds_only_what_is_trained():
    train(train="head.bias", lora_alpha=3)
    trained = name_factors(QUERY, VALUE) | {"head.bias"}
    moments = {f"dropforge.{kind}.{x}" for x in trained for kind in ("exp_avg", "exp_avg_sq")}
    with safe_open("run.safetensors", "np") as file:
        assert set(file.keys()) == trained | moments
        assert file.metadata()["dropforge.lora_alpha"] == "3"
        assert file.metadata()[f"dropforge.lora.{VALUE}"] == "onnx::MatMul_2"


def test_a_weight_that_is_trained_whole_gets_no_adapter():
    trainer = train(lora="*", train="onnx::MatMul_3")
    assert set(trainer.parameters()) == name_factors(QUERY, VALUE) | {"onnx::MatMul_3"}


def test_a_frozen_adapter_stays_as_it_is_and_is_still_deployed():
    first = train().parameters()
    second = train(weights="run.safetensors", freeze="*query*")
    for name, value in second.parameters().items():
        assert np.array_equal(value, first[name]) == name.startswith(QUERY)
    assert_close(run(encoder(), INPUTS, weights="run.safetensors"), second.evaluate(INPUTS), 1e-4)


@pytest.mark.parametrize(
    "repeated", [{}, {"lora": ["*query", "*value"], "lora_rank": 2, "lora_alpha": 5}]
)
def test_a_checkpoint_alone_deploys_as_onnx(repeated):
    expected = train(train="head.bias", lora_alpha=5).evaluate(INPUTS)
    dropforge.compile(encoder(), emit="onnx", weights="run.safetensors", **repeated).save("m.onnx")
    assert len(onnx.load("m.onnx").graph.node) == len(encoder().graph.node)
    assert_close(run_onnxruntime("m.onnx", INPUTS), expected, 1e-4)


def test_a_check_compares_with_the_adapted_model():
    train(lora_alpha=5)
    module = dropforge.compile(encoder(), weights="run.safetensors", check=True, inputs=INPUTS)
    assert not module.comparison.failure


def test_deployment_may_quantise_the_base():
    (expected,), (untrained,) = train().evaluate(INPUTS), run_onnxruntime(encoder(), INPUTS)
    (found,) = run(encoder(), INPUTS, weights="run.safetensors", quantize="int8")
    assert 0 < abs(found - expected).max() < abs(untrained - expected).max() / 10


def test_adapters_stay_in_floats_beside_a_base_that_is_quantised_on_the_way():
    model = parse("(float[n,128] x) => (float[n,128] y) { y = MatMul(x, w) }", w=normal(128, 128))
    options = {"lora": "w", "lora_rank": 32, "quantize": "int4"}
    trainer = dropforge.Trainer(dropforge.compile(model, mode="training", loss="mse", **options))
    trainer.set_parameters({"w.lora_B": normal(128, 32) / 20})
    trainer.save("run.safetensors")
    inputs, values = {"x": normal(5, 128)}, trainer.parameters()
    (base,) = run(model, inputs, quantize="int4")
    (found,) = run(model, inputs, quantize="int4", weights="run.safetensors")
    update = 16 / 32 * inputs["x"] @ values["w.lora_A"].T @ values["w.lora_B"].T
    assert_close([found - base], [update], 1e-3)


def test_a_module_with_quantised_weights_cannot_export_but_its_checkpoint_deploys():
    trainer = train(quantize="int8")
    with pytest.raises(dropforge.Error, match=r"cannot export.*quantised.*weights"):
        trainer.export_onnx("tuned.onnx")
    assert_close(run(encoder(), INPUTS, weights="run.safetensors"), trainer.evaluate(INPUTS), 0.2)


def test_weights_set_the_starting_adapters_and_a_replaced_base_is_kept():
    start = {f"{VALUE}.lora_A": normal(3, 64), f"{VALUE}.lora_B": normal(32, 3)}
    save_file(start | {"onnx::MatMul_2": normal(64, 32, seed=5)}, "start.safetensors")
    trainer = train(steps=0, weights="start.safetensors", lora_rank=None)
    values = trainer.parameters()
    assert values[f"{QUERY}.lora_A"].shape == (3, 64)
    assert_close([values[name] for name in start], list(start.values()), 0)
    assert_close(run(encoder(), INPUTS, weights="run.safetensors"), trainer.evaluate(INPUTS), 1e-4)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {}, "does not record their alpha; give it with lora_alpha"),
        ({}, {"lora": "*value", "lora_rank": 4}, r"at the rank 4, .* has the shape \[4, 64\]"),
        ({f"{VALUE}.lora_B": None}, {"lora": "*"}, "only half of an adapter: it lacks 'block.0.v"),
        ({"block.0.valve.lora_A": normal(2, 64)}, {"lora": "*"}, "did you mean 'block.0.value'"),
        ({f"{VALUE}.lora_B": normal(32, 2, dtype="e")}, {"lora": "*"}, "an adapter is float32"),
        (dict.fromkeys(name_factors(VALUE)), {"lora": "*"}, "needs loss.* has no adapters"),
    ],
)
def test_adapters_that_do_not_fit_are_refused(changes, options, message):
    tensors = {f"{VALUE}.lora_A": normal(2, 64), f"{VALUE}.lora_B": normal(32, 2)} | changes
    save_file({name: x for name, x in tensors.items() if x is not None}, "start.safetensors")
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(encoder(), weights="start.safetensors", **options)


def test_a_checkpoint_of_other_adapters_is_refused():
    train(lora_alpha=4)
    with pytest.raises(dropforge.Error, match=r"trained with the alpha 4, but lora_alpha.* is 5"):
        dropforge.compile(encoder(), weights="run.safetensors", lora_alpha=5)
    for options, message in [
        ({"lora": ["*query", "*value"]}, "have the alpha 4, but the module's have 16"),
        ({"lora": "*query", "lora_alpha": 4}, "name that layer too in .*lora"),
    ]:
        module = dropforge.compile(encoder(), lora_rank=2, **TRAINING, **options)
        with pytest.raises(dropforge.Error, match=message):
            dropforge.Trainer(module).load("run.safetensors")
        with pytest.raises(dropforge.Error, match=message):
            dropforge.Session(module, checkpoint="run.safetensors")


def test_an_export_with_adapters_beside_its_weights_can_get_more():
    nodes = "(float[m,64] x) => (float[m,3] y) { w = DequantizeLinear(fc, step) y = MatMul(x, w) }"
    model = parse(nodes, fc=np.int8(20 * normal(64, 3)), step=np.float32(0.01))
    first = train(model, lora="fc")
    first.export_onnx("once.onnx")
    second = train("once.onnx", steps=0, lora="fc*")
    assert set(second.parameters()) == name_factors("fc_1")
    assert_close(second.evaluate(INPUTS), first.evaluate(INPUTS))


def test_a_decoder_trains_without_its_caches_and_deploys_with_them():
    nodes = """(float[b,s,8] x, float[b,p,d] "past_key_values.0.key")
        => (float[b,s,8] y, float[b,t,8] "present.0.key") {
        k = MatMul(x, w)  "present.0.key" = Concat<axis=1>("past_key_values.0.key", k)
        total = ReduceSum("present.0.key", one)  y = Add(x, total) }"""
    model, x = parse(nodes, w=normal(8, 8), one=np.array([1])), normal(2, 5, 8)
    trainer = dropforge.Trainer(dropforge.compile(model, lora="w", **TRAINING), lr=0.05)
    empty = {"past_key_values.0.key": np.zeros((2, 0, 8), "f")}
    assert [spec.name for spec in trainer.get_inputs()] == ["x", "labels"]
    assert trainer.step({"x": x, "labels": x}) > trainer.step({"x": x, "labels": x} | empty)
    trainer.save("run.safetensors")
    trainer.export_onnx("tuned.onnx")
    y, keys = trainer.evaluate({"x": x})

    np.savez("d.npz", x=x, labels=x)
    dropforge.compile(model, lora="w", **TRAINING).save("m.so")
    trained = command("dropforge-train", "m.so", "--data", "d.npz", "--validation", "d.npz")
    assert trained.returncode == 0, trained.stderr

    last = {"x": x[:, 3:], "past_key_values.0.key": keys[:, :3]}
    assert_close(run_onnxruntime("tuned.onnx", last), [y[:, 3:], keys], 1e-4)
    state = {"past_key_values.*": "present.*"}
    session = dropforge.Session(dropforge.compile(model, weights="run.safetensors", state=state))
    session.run(None, {"x": x[:, :3]})
    assert_close(session.run(None, {"x": x[:, 3:]}), [y[:, 3:]], 1e-4)


@pytest.mark.parametrize("scope", ["/", "/model/"])
def test_the_folder_for_peft_has_pytorchs_names_and_layouts(scope):
    trainer = train(encoder(scope), train=["onnx::MatMul_3", "*head.bias"], lora_dropout=0.125)
    trainer.save_adapter("new/adapter")
    values = {name.removeprefix("model."): x for name, x in trainer.parameters().items()}
    expected = {f"{name}.weight": values[name] for name in name_factors(QUERY, VALUE)}
    expected |= {"head.weight": values["onnx::MatMul_3"].T, "head.bias": values["head.bias"]}
    saved = load_file("new/adapter/adapter_model.safetensors")
    assert len(saved) == len(expected)
    assert_close([saved[f"base_model.model.{x}"] for x in expected], list(expected.values()), 0)
    with open("new/adapter/adapter_config.json") as file:
        config = json.load(file)
    wanted = {"peft_type": "LORA", "r": 2, "lora_alpha": 16, "lora_dropout": 0.125}
    wanted |= {"target_modules": [QUERY, VALUE], "modules_to_save": ["head"]}
    assert wanted.items() <= config.items()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (encoder(), {"lora": [], "lora_rank": None}, "has no adapters to save"),
        (encoder(), {"train": "head.bias"}, "only whole modules.* 'head.bias'"),
        (
            parse("(float[m,64] x) => (float[m,3] y) { y = MatMul(x, w) }", w=normal(64, 3)),
            {"lora": "w"},
            "does not say which .* 'w.lora_A'",
        ),
    ],
)
def test_an_adapter_that_peft_could_not_load_is_not_saved(model, options, message, tmp_path):
    with pytest.raises(dropforge.Error, match=message):
        train(model, **options).save_adapter("adapter")
    assert not (tmp_path / "adapter").exists()


def test_the_command_saves_the_adapter_and_refuses_before_it_trains(tmp_path):
    def run_command(line, **options):
        dropforge.compile(encoder(), **TRAINING, **options).save("m.so")
        return command("dropforge-train", "m.so", "--data", "d.npz", *line.split())

    np.savez("d.npz", **BATCH)
    assert "no adapters to save" in run_command("--save-adapter out").stderr
    assert "cannot export" in run_command("--export e.onnx", lora="*", quantize="int8").stderr
    assert "cannot write d.npz/out" in run_command("--save-adapter d.npz/out", lora="*").stderr
    assert not (tmp_path / "m.safetensors").exists()

    assert run_command("--save-adapter out", lora="*query").returncode == 0
    saved = load_file("out/adapter_model.safetensors")[f"base_model.model.{QUERY}.lora_B.weight"]
    assert saved.any()
    np.testing.assert_array_equal(saved, load_file("m.safetensors")[f"{QUERY}.lora_B"])
    again = run_command("--save-adapter out --no-checkpoint", lora="*query")
    assert "choose another --save-adapter, or add --overwrite" in again.stderr
