"""Parameter groups, against torch.optim."""

import re

import numpy as np
import pytest
import torch
from models import command, normal, parse
from trainers import assert_same, compile_for_training, gated, read_safetensors

import dropforge

X, TARGETS = normal(6, 4), normal(6, 4, seed=1)
BATCH = {"x": X, "labels": TARGETS}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def compile_layers(dtype=np.float32, **options):
    element = "float" if dtype == np.float32 else "double"
    nodes = f"""({element}[n, 4] x) => ({element}[n, 4] y) {{
        h = Gemm(x, stem_w, stem_b)  t = Tanh(h)  y = Gemm(t, head_w, head_b) }}"""
    shapes = {"stem_w": (4, 4), "stem_b": (4,), "head_w": (4, 4), "head_b": (4,)}
    weights = {name: normal(*shapes[name], seed=at, dtype=dtype) for at, name in enumerate(shapes)}
    return compile_for_training(parse(nodes, **weights), "mse", **options)


def to_torch(trainer):
    return {name: torch.tensor(x, requires_grad=True) for name, x in trainer.parameters().items()}


def step_in_torch(weights, optimizer):
    optimizer.zero_grad()
    x, targets = (torch.tensor(x).to(weights["stem_w"].dtype) for x in (X, TARGETS))
    hidden = torch.tanh(x @ weights["stem_w"] + weights["stem_b"])
    (hidden @ weights["head_w"] + weights["head_b"] - targets).square().mean().backward()
    optimizer.step()


def assert_follows(found, weights):
    for name, weight in weights.items():
        tolerance = 1e-12 if weight.dtype == torch.float64 else 1e-5
        np.testing.assert_allclose(found[name], weight.detach(), tolerance, tolerance, err_msg=name)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize(
    ("optimizer", "dtype", "first", "second"),
    [
        ("adamw", np.float32, {"weight_decay": 0}, {"lr": 0.003, "betas": (0.5, 0.8)}),
        ("adam", np.float64, {"lr": 0.2, "eps": 0.1}, {"weight_decay": 0.5}),
        ("sgd", np.float32, {"momentum": 0.9, "nesterov": True}, {"lr": 0, "momentum": 0.5}),
    ],
)
def test_groups_follow_pytorch_through_a_schedule(optimizer, dtype, first, second):
    """`head_b` matches both groups, and `stem_w` neither."""
    groups = [{"params": "*_b", **first}, {"params": ["head_w", "head_b"], **second}]
    module = compile_layers(dtype, optimizer=optimizer)
    trainer = dropforge.Trainer(module, lr=0.05, weight_decay=0.1, groups=groups)
    weights = to_torch(trainer)
    reference = OPTIMIZERS[optimizer](
        [
            {"params": [weights["stem_b"], weights["head_b"]], **first},
            {"params": [weights["head_w"]], **second},
            {"params": [weights["stem_w"]]},
        ],
        lr=0.05,
        weight_decay=0.1,
    )
    for step in range(8):
        trainer.step(BATCH)
        step_in_torch(weights, reference)
        for ours, theirs in zip(trainer.groups, reference.param_groups, strict=False):
            ours["lr"] *= 0.8
            theirs["lr"] *= 0.8
        if optimizer == "sgd":  # A pause keeps the velocity.
            trainer.groups[0]["momentum"] = reference.param_groups[0]["momentum"] = step % 2 * 0.9
    assert_follows(trainer.parameters(), weights)


def test_a_parameter_of_an_untaken_branch_counts_its_own_steps():
    groups = [{"params": "b", "lr": 0.3, "betas": (0.5, 0.6)}]
    trainer = dropforge.Trainer(compile_for_training(gated(), "mse"), lr=0.1, groups=groups)
    weights = to_torch(trainer)
    groups = [groups[0] | {"params": [weights["b"]]}, {"params": [weights["a"]]}]
    reference = torch.optim.AdamW(groups, lr=0.1)
    for name in "aabab":
        trainer.step({"x": X[:, :3], "first": name == "a", "labels": TARGETS[:, :2]})
        reference.zero_grad()
        errors = torch.tensor(X[:, :3]) @ weights[name] - torch.tensor(TARGETS[:, :2])
        errors.square().mean().backward()
        reference.step()
    assert_follows(trainer.parameters(), weights)


def test_a_group_has_the_trainers_values_until_it_gets_its_own():
    trainer = dropforge.Trainer(compile_layers(), groups=[{"params": "head*", "eps": 0.5}])
    trainer.lr = 0.25
    (group,) = trainer.groups
    group["betas"] = (0.1, 0.2)
    assert dict(group) == {
        "params": ["head*"], "lr": 0.25, "weight_decay": 0.01, "betas": (0.1, 0.2), "eps": 0.5,
    }  # fmt: skip
    trainer.groups = [{"params": "stem*"}, group]
    trainer.lr = 0.5
    assert [(x["lr"], x["eps"]) for x in trainer.groups] == [(0.5, 1e-8), (0.5, 0.5)]


def test_a_checkpoint_restores_the_groups(tmp_path):
    groups = [{"params": ["*_b", "head_?"], "lr": 0.1 / 3, "betas": (0.3, 0.7)}, {"params": "*"}]
    first, second = (dropforge.Trainer(compile_layers(), groups=x) for x in (groups, None))
    first.step(BATCH)
    first.save(tmp_path / "run")
    second.load(tmp_path / "run")
    assert second.groups == first.groups
    for trainer in (first, second):
        trainer.step(BATCH)
    assert_same(first.parameters(), second.parameters())


@pytest.mark.cpu_only
def test_parameters_of_one_size_share_a_kernel():
    """The only launches are one for each parameter."""
    text = compile_layers(emit="graph").text.split("@update")[1]
    kernels = [body.split("df.yield")[0] for body in text.split("^bb0")[1:]]
    shapes = {re.sub(r"%\w+", "%", kernel) for kernel in kernels}
    assert (len(kernels), len(shapes)) == (4, 2)


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([{"params": "haed_*"}], "'haed_.' matches no trained parameter; near names are 'head_"),
        ([{"params": ["head_w", "stem_w"]}], "'stem_w' matches no trained parameter"),
        ([{"params": []}], "needs at least one pattern"),
        ([{"lr": 0.1}], "a group needs 'params'"),
        ({"params": "*"}, "must be a list of dictionaries"),
        ([{"params": [3]}], "each glob in a group's 'params' must be a string"),
        ([{"params": "*", "lr": -1}], "lr must be finite and not negative"),
        ([{"params": "*", "lr": "fast"}], "lr must be a number"),
        ([{"params": "*", "momentum": 0.9}], "adamw, has no hyperparameter 'momentum'"),
        ([{"params": "*", "max_grad_norm": 1}], "cannot have its own max_grad_norm"),
    ],
)
def test_a_refusal_keeps_the_old_groups(groups, words):
    old = [{"params": "head_b", "lr": 0.5}]
    trainer = dropforge.Trainer(compile_layers(freeze="stem_w"), groups=old)
    with pytest.raises(dropforge.Error, match=words):
        trainer.groups = groups
    assert [(x["params"], x["lr"]) for x in trainer.groups] == [(["head_b"], 0.5)]


def train(line, status=0):
    result = command("dropforge-train", *f"model.so --data data.npz {line}".split())
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compile_layers().save("model.so")
    np.savez("data.npz", **BATCH)
    return tmp_path / "model.so"


def test_the_commands_schedule_scales_each_group_and_resumes(module):
    line = (
        "--lr 0.1 --warmup-steps 5 --group *_b:lr=0.3,weight_decay=0 --group head*:eps=1 --seed 1"
    )
    train(f"{line} --epochs 7 --checkpoint whole")
    train(f"{line} --epochs 2 --checkpoint resumed")
    train("--epochs 7 --resume resumed")
    assert (module.parent / "whole").read_bytes() == (module.parent / "resumed").read_bytes()

    weights = to_torch(dropforge.Trainer(module))
    groups = [
        {"params": [weights["stem_b"], weights["head_b"]], "lr": 0.3, "weight_decay": 0},
        {"params": [weights["head_w"]], "eps": 1},
        {"params": [weights["stem_w"]]},
    ]
    reference = torch.optim.AdamW(groups, lr=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(reference, lambda step: min(1, (step + 1) / 5))
    for _ in range(7):
        step_in_torch(weights, reference)
        schedule.step()
    assert_follows(read_safetensors(module.parent / "whole")[0], weights)


@pytest.mark.usefixtures("module")
@pytest.mark.parametrize(
    ("group", "status", "words"),
    [
        ("head*", 2, "expected GLOB:NAME=X"),
        ("head*:lr", 2, "expected GLOB:NAME=X"),
        ("head*:lr=fast", 2, "expected a number"),
        ("head*:rate=1", 1, "no hyperparameter 'rate'"),
        ("onnx::head:lr=1", 1, "'onnx::head' matches no trained parameter"),
    ],
)
def test_bad_groups_on_the_command_line(group, status, words):
    assert words in train(f"--group {group}", status).stderr
