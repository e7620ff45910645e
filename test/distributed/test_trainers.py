"""Data-parallel training from Python. Each `check_` function runs on every rank."""

import hashlib
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from launcher import finish, run_on_ranks, start
from models import STAND_IN, assert_close, normal, parse
from philox import dropout_mask
from problems import assert_alike, differentiate, tagger, take, tokens
from trainers import assert_same, compile_for_training, gated, images, network

import dropforge

TARGETS = {"cpu": {}, "cuda": {"target": "cuda", "gpu_arch": "sm_90"}}


def own_part(world, batch):
    return take(batch, world.share(len(batch["x"])))


def assert_identical(world, trainer):
    digest = hashlib.sha256(b"".join(x.tobytes() for x in trainer.parameters().values()))
    world.agree(f"has the weights {digest.hexdigest()}")


def check_gradients(world, target):
    module = compile_for_training(tagger(width=160), optimizer="sgd", **TARGETS[target])
    trainer = dropforge.Trainer(module, lr=0.5, communicator=world)
    weights, batch, other = trainer.parameters(), tokens(7), tokens(2, seed=4)
    loss, gradients = differentiate(weights, batch)
    assert trainer.backward(own_part(world, batch)) == pytest.approx(loss, 1e-5)
    assert_alike(trainer.gradients(), gradients)

    # The last of three ranks has no examples, and the second no labels.
    other["labels"][1] = -100
    trainer.backward(own_part(world, other) if world.rank < 2 else {}, scale=0.25)
    more = differentiate(weights, other)[1]
    trainer.apply()
    expected = {name: weights[name] - 0.5 * (gradients[name] + more[name] / 4) for name in weights}
    assert_alike(trainer.parameters(), expected)
    assert_identical(world, trainer)

    metrics = trainer.measure(own_part(world, batch))
    assert metrics.loss == pytest.approx(differentiate(expected, batch)[0], 1e-5)
    assert metrics.count == (batch["labels"] != -100).sum()
    assert metrics.correct == (trainer.evaluate(batch)[0].argmax(-1) == batch["labels"]).sum()

    traffic, size = trainer.traffic, sum(x.nbytes for x in weights.values())
    assert (traffic.passes, traffic.bytes, traffic.buckets) == (2, 2 * size, 4)
    if world.rank == 0:
        assert traffic.overlapped_bytes == 2 * (weights["w3"].nbytes + weights["w2"].nbytes)


@pytest.mark.parametrize("ranks", [2, 3])
def test_gradients_are_those_of_the_whole_batch(ranks):
    run_on_ranks(ranks, check_gradients, "cpu")


def check_loss_scaling(world):
    model = parse(
        "(float[n, 1] x) => (float[n, 1] y) { h = MatMul(x, a)  y = MatMul(h, b) }",
        a=np.float32([[1]]),
        b=np.float32([[1]]),
    )
    module = compile_for_training(model, "mse", precision="float16")
    trainer = dropforge.Trainer(module, communicator=world)
    # Only the second rank's gradient overflows.
    trainer.backward({"x": np.float32([[1]]), "labels": np.float32([[1 - 64 * world.rank]])})
    assert (trainer.loss_scale, trainer.gradients()["a"].item()) == (32768, 64)


def test_all_ranks_repeat_a_pass_that_overflows_on_one():
    run_on_ranks(2, check_loss_scaling)


def check_one_number(world):
    model = parse("(double[n] x) => (double[n] y) { y = Mul(x, w) }", w=np.ones(1))
    trainer = dropforge.Trainer(compile_for_training(model, "mse"), communicator=world)
    trainer.backward({"x": [1.0], "labels": [3.0 * world.rank]})
    assert trainer.gradients()["w"] == pytest.approx([2 * (1 - 3 * (world.size - 1) / 2)], 1e-12)


@pytest.mark.parametrize("ranks", [3, 5])
def test_more_ranks_than_parameters(ranks):
    run_on_ranks(ranks, check_one_number)


def check_dropout(world):
    """The gradient shows each rank's mask, since each has ones in a row of its own."""
    nodes = """(float[n, 3, 64] x) => (float loss) {
        d = Dropout(x)  y = Mul(d, w)  loss = ReduceSum<keepdims=0>(y) }"""
    module = compile_for_training(parse(nodes, w=normal(3, 64)), "output:loss")
    trainer = dropforge.Trainer(module, communicator=world)
    world.agree(f"has the seed {trainer.seed}")
    x = np.zeros((1, 3, 64), "f")
    x[0, world.rank] = 1
    for step in range(2):
        trainer.backward({"x": x})
        masks = [dropout_mask((3, 64), 0.5, trainer.seed, step=step, stream=r) for r in range(3)]
        assert len({mask.tobytes() for mask in masks}) == 3
        assert_same(trainer.gradients(), {"w": 2 * np.array([masks[r][r] for r in range(3)], "f")})
        trainer.apply()


def test_each_rank_has_its_own_masks():
    run_on_ranks(3, check_dropout)


def check_batch_norm(world, target):
    nodes = """(float[n, 3] x) => (float[n, 3] y) {
        y, m, v = BatchNormalization<training_mode=1, momentum=0.75>(x, s, b, mean, var) }"""
    one = np.ones(3, "f")
    model = parse(nodes, s=one, b=0 * one, mean=normal(3), var=2 * one)
    module = compile_for_training(model, "mse", **TARGETS[target])
    trainer = dropforge.Trainer(module, communicator=world)
    mean, variance = normal(3), 2 * one
    for parts in ([3, 3, 2], [4, 2, 0]):
        x = normal(sum(parts), 3)
        pieces = np.split(x, np.cumsum(parts)[:-1])
        trainer.step({"x": pieces[world.rank], "labels": pieces[world.rank]})
        mean = 0.75 * mean + 0.25 * x.mean(0)
        variance = 0.75 * variance + 0.25 * sum(len(p) * p.var(0) for p in pieces if len(p)) / len(
            x
        )
        assert_close([trainer.parameters()[name] for name in ("mean", "var")], [mean, variance])
        assert_identical(world, trainer)


def test_running_statistics_stay_in_step():
    run_on_ranks(3, check_batch_norm, "cpu")


def check_failures(world):
    module = compile_for_training(network())
    trainer, untroubled = (dropforge.Trainer(module, seed=1, communicator=world) for _ in range(2))
    good = own_part(world, images(6))

    def refuse(message, action, ordinary=lambda: trainer.step(good)):
        with pytest.raises(dropforge.Error, match=message):
            (action if world.rank == 1 else ordinary)()

    def step_with(**changes):
        return lambda: trainer.step({**good, **changes})

    refuse("rank 1: .* the label 9 is out of range", step_with(labels=good["labels"] * 0 + 9))
    refuse("rank 1: input 'x' must have shape", step_with(x=good["x"][:, :1]))
    refuse("must hold real numbers", step_with(x="text"))
    refuse("the loss is not finite", step_with(x=good["x"] * np.nan))
    refuse("rank 0 is in a backward pass, but rank 1 is measuring", lambda: trainer.measure(good))
    refuse("rank 1 scales its loss by 2", lambda: trainer.backward(good, 2))
    refuse("missing.so", lambda: dropforge.Trainer("missing.so", communicator=world))
    ignored = step_with(labels=good["labels"] * 0 - 100)
    refuse("labels that are all ignored", ignored, ignored)
    refuse("but rank 1 uses its trainer number 2", lambda: untroubled.step(good))
    refuse("rank 1: missing input", lambda: trainer.step({"typo": np.zeros(0, "f")}))
    refuse("no rank has any examples", lambda: trainer.step({}), lambda: trainer.step({}))
    refuse(
        "0 says nothing more, but rank 1 b", lambda: world.agree("a\nb"), lambda: world.agree("a")
    )
    if world.rank == 1:
        world.refuse("no data yet")
    else:
        refuse("rank 1: no data yet", None)
    with pytest.raises(dropforge.Error, match="rank 1 sets 'head_b' to values with the checksum"):
        trainer.set_parameters({"head_b": np.full(3, world.rank, "f")})
    trainer.lr = 0.001 * (1 + world.rank)
    refuse("rank 0 has lr = 0.001, but rank 1 has lr = 0.002", step_with())
    trainer.lr = 0.001
    trainer.groups = [{"params": "head*", "lr": world.rank}]
    refuse("rank 1 has the group 0 with 'head.', lr = 1", step_with())
    trainer.groups = []

    assert trainer.step(good) == untroubled.step(good)
    assert_same(trainer.parameters(), untroubled.parameters())


def test_a_call_that_fails_on_one_rank_fails_on_all_and_changes_nothing():
    run_on_ranks(2, check_failures)


def check_no_communicator(world):
    module, batch = compile_for_training(tagger()), tokens(3, seed=world.rank)
    with pytest.raises(dropforge.Error, match="started 2 ranks, and each would train alone"):
        dropforge.Trainer(module)
    alone = dropforge.Trainer(module, communicator=False)
    alone.backward(batch)
    assert_alike(alone.gradients(), differentiate(alone.parameters(), batch)[1])


def test_a_rank_trains_alone_only_on_request():
    run_on_ranks(2, check_no_communicator)


def check_refused_gradient(world):
    nodes = "(float[n] x) => (float[n] y) { h = Mul(x, w)  y = Sqrt(h) }"
    module = compile_for_training(parse(nodes, w=np.ones(1, "f")), "mse")
    trainer = dropforge.Trainer(module, communicator=world)
    with pytest.raises(dropforge.Error, match=r"rank 0: .*gradient of 'w' is not finite"):
        trainer.step({"x": [float(world.rank)], "labels": [2.0]})
    assert (trainer.step_count, trainer.parameters()["w"]) == (0, 1)


def check_ignored_part(world):
    trainer = dropforge.Trainer(compile_for_training(tagger()), communicator=world)
    ignored = {**tokens(4), "labels": np.full((4, 4), -100)}
    assert trainer.backward(own_part(world, ignored), scale=0) == 0
    trainer.backward(own_part(world, tokens(7)))
    assert_alike(trainer.gradients(), differentiate(trainer.parameters(), tokens(7))[1])


def check_branches(world):
    """With a learning rate of 0.1, AdamW's first step moves each weight by about that."""
    module = compile_for_training(gated(), "mse")
    for first, changed in [(True, {"a"}), (world.rank == 0, {"a", "b"})]:
        trainer = dropforge.Trainer(module, lr=0.1, communicator=world)
        before = trainer.parameters()
        trainer.step({"x": normal(4, 3), "first": np.array(first), "labels": normal(4, 2)})
        for name, w in trainer.parameters().items():
            np.testing.assert_allclose(abs(w - before[name]), 0.1 * (name in changed), rtol=0.05)
        assert_identical(world, trainer)


@pytest.mark.parametrize("check", [check_refused_gradient, check_ignored_part, check_branches])
def test_ranks_agree_on_what_is_updated(check):
    run_on_ranks(2, check)


def check_files(world):
    module, batch = compile_for_training(network()), own_part(world, images(9))
    trainer, resumed = (dropforge.Trainer(module, communicator=world) for _ in range(2))
    trainer.set_parameters({"head_b": np.ones(3, "f")})
    trainer.step(batch)
    trainer.backward(batch)
    if world.rank == 0:
        trainer.save("0.safetensors")
    resumed.load(f"{world.rank}.safetensors")
    assert trainer.step(batch) == resumed.step(batch)
    assert_same(resumed.parameters(), trainer.parameters())
    assert_identical(world, resumed)


def test_all_ranks_resume_from_the_first_ones_file():
    run_on_ranks(2, check_files)


def check_mpi4py(world):
    from mpi4py import MPI

    group = MPI.COMM_WORLD.Split(world.rank // 2)
    trainer = dropforge.Trainer(compile_for_training(tagger()), communicator=group)
    team, batch = trainer.communicator, tokens(6, seed=world.rank // 2)
    assert (team.rank, team.size) == (group.rank, group.size)
    trainer.backward(own_part(team, batch))
    assert_alike(trainer.gradients(), differentiate(trainer.parameters(), batch)[1])
    assert world.sum([[world.rank] * 3] * 2).tolist() == [[3] * 3] * 2
    with pytest.raises(dropforge.Error, match="the MPI communicator is null"):
        dropforge.Communicator(MPI.COMM_NULL)


def test_groups_of_mpi4py_train_apart():
    run_on_ranks(3, check_mpi4py)


def crash(world):
    trainer = dropforge.Trainer(compile_for_training(tagger()), communicator=world)
    if world.rank == 1:
        raise KeyError("a bug of the user's")
    try:
        trainer.step(tokens(4))
    except dropforge.Error as error:
        Path("heard").write_text(str(error))


def test_an_exception_on_one_rank_reaches_the_others():
    assert "a bug of the user's" in run_on_ranks(2, crash, fails=True)[1]
    assert Path("heard").read_text() == 'rank 1: KeyError: "a bug of the user\'s"'


def test_an_exception_ends_ranks_that_wait_in_their_own_call_to_mpi():
    script = """from mpi4py import MPI
import dropforge
if dropforge.Communicator(MPI.COMM_WORLD).rank == 1: raise KeyError("a bug of the user's")
MPI.COMM_WORLD.Barrier()"""
    assert "a bug of the user's" in finish(start((2, sys.executable, "-c", script)), fails=True)[1]


def test_mpi4py_does_not_wait_at_exit_for_a_lost_rank():
    script = f"""from mpi4py import MPI
import dropforge, os
MPI.COMM_WORLD.Barrier()
world = dropforge.Communicator(MPI.COMM_WORLD, timeout=3)
if world.rank == 1: os.kill(os.getpid(), {signal.SIGSTOP.value})
world.sum(1)"""
    _, errors = finish(start((2, sys.executable, "-c", script)), fails=True)
    assert "rank 0 has waited 3 s for the others" in errors


def test_a_process_on_its_own_is_one_rank_without_mpi():
    with dropforge.Communicator() as world:
        assert (world.rank, world.size, world.share(5), world.sum(2)) == (0, 1, slice(0, 5), 2)
        trainer, batch = (
            dropforge.Trainer(compile_for_training(tagger()), communicator=world),
            tokens(5),
        )
        assert differentiate(trainer.parameters(), batch)[0] == pytest.approx(
            trainer.step(batch), 1e-5
        )
    assert "libmpi" not in Path("/proc/self/maps").read_text()
    with pytest.raises(dropforge.Error, match="the communicator is closed"):
        world.sum(1)
    with pytest.raises(dropforge.Error, match="a communicator of mpi4py, but found a str"):
        dropforge.Communicator("world")
    with pytest.raises(dropforge.Error, match="timeout must be a positive number"):
        dropforge.Communicator(timeout=0)


def wait_briefly(world):
    from mpi4py import MPI

    module = compile_for_training(tagger(), **TARGETS["cuda"])
    world.agree("has compiled")
    hasty = dropforge.Communicator(MPI.COMM_WORLD, timeout=3)
    dropforge.Trainer(module, communicator=hasty).step(own_part(hasty, tokens(4)))


def check_cudnn_dropout(world):
    module = compile_for_training(network(), **TARGETS["cuda"])
    assert "cuDNN dropout" in module.report
    whole, troubled, resumed = (
        dropforge.Trainer(module, seed=1, communicator=world) for _ in range(3)
    )
    # With two examples the last rank's part is empty, so it draws nothing in those steps.
    batches = [own_part(world, images(count)) for count in (2, 7, 2, 6, 5)]
    losses = [whole.step(batch) for batch in batches]
    world.agree("has trained")
    assert Path("calls.log").read_text().count("seeding") == world.size

    spoilt = own_part(world, images(6))
    spoilt["x"] = spoilt["x"] * np.nan
    for step, batch in enumerate(batches):
        with pytest.raises(dropforge.Error, match="not finite"):
            troubled.step(spoilt)
        if world.rank == step % world.size:
            troubled.save("run.safetensors")
        world.agree("has saved")
        resumed.load("run.safetensors")
        assert [resumed.step(later) for later in batches[step:]] == losses[step:]
        assert troubled.step(batch) == losses[step]
    assert_same(resumed.parameters(), whole.parameters())


class TestOnSimulatedGpus:
    @pytest.fixture(autouse=True)
    def gpus(self, stand_in, monkeypatch):
        if b"ncclAllReduce" not in STAND_IN.read_bytes():
            pytest.skip("the build found no header of NCCL")
        monkeypatch.setenv("STAND_IN_NCCL", os.getcwd())

    @pytest.mark.parametrize("check", [check_gradients, check_batch_norm])
    def test_nccl_gives_the_same(self, check, monkeypatch):
        monkeypatch.setenv("STAND_IN_LOG", "calls.log")
        run_on_ranks(3, check, "cuda")
        assert {"GPU 0", "GPU 1", "GPU 2", "ncclAllReduce"} <= set(
            Path("calls.log").read_text().splitlines()
        )

    @pytest.mark.parametrize(
        ("variable", "value", "message"),
        [
            (
                "STAND_IN_FAULT",
                "missing_event",
                "the input of an allreduce has changed before its end",
            ),
            ("STAND_IN_FAULT", "missing_query", "AssertionError"),
            ("STAND_IN_FAULT", "lost_link", "between the GPUs failed: remote process exited"),
            ("STAND_IN_GPUS", "1", "ranks 0 and 1 have the same GPU"),
        ],
    )
    def test_faults_are_found(self, variable, value, message, monkeypatch):
        monkeypatch.setenv(variable, value)
        assert message in run_on_ranks(2, check_gradients, "cuda", fails=True)[1]

    @pytest.mark.parametrize("fault", ["unreachable_rank", "stuck_call"])
    def test_the_timeout_covers_nccl(self, fault, monkeypatch):
        monkeypatch.setenv("STAND_IN_FAULT", fault)
        assert "has waited 3 s for the others" in run_on_ranks(2, wait_briefly, fails=True)[1]

    def test_cudnns_masks_resume_from_any_ranks_file(self, monkeypatch):
        monkeypatch.setenv("STAND_IN_LOG", "calls.log")
        run_on_ranks(3, check_cudnn_dropout)
