"""dropforge-train under mpirun."""

import csv
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from launcher import TRAIN, finish, start, train
from models import command, normal, parse
from onnx import numpy_helper
from problems import assert_alike, differentiate, read_tensors, tagger, take, tokens
from trainers import compile_for_training, images, network, write_safetensors

BASIC = "model.so --data train.npz --batch-size 16 --lr 0.01 --seed 5"


@pytest.fixture(autouse=True)
def files(in_a_folder_of_its_own):
    compile_for_training(tagger()).save("model.so")
    np.savez("train.npz", **tokens(50))
    np.savez("test.npz", **tokens(17, seed=1))


def read_column(name, column):
    rows = csv.DictReader(Path(name).read_text().splitlines())
    return [float(row[column]) for row in rows if row[column]]


def assert_same_on_any_number_of_ranks(line, counts=(2, 3)):
    for ranks in (1, *counts):
        train(ranks, f"{line} --checkpoint {ranks}.safetensors --metrics {ranks}.csv")
        assert_alike(read_tensors(f"{ranks}.safetensors"), read_tensors("1.safetensors"))
        for column in ("loss", "validation_loss", "validation_accuracy"):
            found, expected = read_column(f"{ranks}.csv", column), read_column("1.csv", column)
            np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_weights_are_numpys(ranks):
    """The last batch has two examples, so one of three ranks has none."""
    compile_for_training(tagger(), optimizer="sgd").save("model.so")
    line = "model.so --data train.npz --batch-size 16 --no-shuffle --epochs 2 --lr 0.5"
    train(ranks, f"{line} --checkpoint a.safetensors")
    weights = {x.name: numpy_helper.to_array(x) for x in tagger().graph.initializer}
    for first in 2 * list(range(0, 50, 16)):
        _, gradients = differentiate(weights, take(tokens(50), slice(first, first + 16)))
        weights = {name: weights[name] - 0.5 * gradients[name] for name in weights}
    assert_alike(read_tensors("a.safetensors"), weights)


@pytest.mark.parametrize(
    "options",
    ["--validation test.npz --epochs 2", "--accumulate 3 --max-grad-norm 0.1 --lr-decay cosine"],
)
def test_any_number_of_ranks_trains_alike(options):
    assert_same_on_any_number_of_ranks(f"{BASIC} {options}")


def test_class_weights_groups_and_shards_train_alike_and_stop_together():
    weights = np.arange(tokens(50)["labels"].max() + 1) / 3
    compile_for_training(tagger(), class_weights=weights, label_smoothing=0.1).save("model.so")
    write_safetensors(Path("more.safetensors"), tokens(9, seed=2))
    line = (
        f"{BASIC} --data more.safetensors --validation test.npz --group w2:lr=0.03 --accumulate 2"
    )
    line += " --epochs 30 --patience 1 --keep-best --export out.onnx --overwrite"
    assert_same_on_any_number_of_ranks(line, counts=[3])
    assert len(read_column("3.csv", "validation_loss")) < 30
    best = read_tensors("3.best.safetensors")
    assert_alike(best, read_tensors("1.best.safetensors"))
    for weight in onnx.load("out.onnx").graph.initializer:
        np.testing.assert_array_equal(numpy_helper.to_array(weight), best[weight.name])
    assert "stopping early" in train(2, f"{line} --resume 3.safetensors")[0]


def test_ranks_compare_the_contents_of_safetensors():
    for seed in (0, 1):
        write_safetensors(Path(f"{seed}.data"), tokens(9, seed=seed))
    job = start(*((1, TRAIN, "model.so", "--data", f"{seed}.data") for seed in (0, 1)))
    assert "with the checksum" in finish(job, fails=True)[1]


def test_ranks_take_whole_batches_of_a_fixed_size():
    np.savez("train.npz", **tokens(44))
    train(1, f"{BASIC} --checkpoint symbolic.safetensors")
    compile_for_training(tagger(batch=4)).save("model.so")
    assert_same_on_any_number_of_ranks(f"{BASIC} --validation test.npz")
    assert_alike(read_tensors("3.safetensors"), read_tensors("symbolic.safetensors"))
    _, errors = train(3, "model.so --data train.npz --batch-size 8")
    assert "only 2 of the ranks can have work; raise --batch-size to 12" in errors


def test_a_models_own_loss_is_weighted_by_its_labels():
    nodes = """(float[n, 4, 5] x, int64[n, 4] labels) => (float loss) {
        y = MatMul(x, w)  t = Transpose<perm=[0, 2, 1]>(y)
        loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(t, labels) }"""
    compile_for_training(parse(nodes, w=normal(5, 3)), "output:loss").save("model.so")
    assert_same_on_any_number_of_ranks(f"{BASIC} --validation test.npz", counts=[3])


def test_data_may_be_compressed_or_of_another_type():
    train(1, f"{BASIC} --checkpoint plain.safetensors")
    data = tokens(50)
    np.savez_compressed("train.npz", x=data["x"].astype(float), labels=data["labels"].astype("i1"))
    train(3, f"{BASIC} --checkpoint a.safetensors")
    assert_alike(read_tensors("a.safetensors"), read_tensors("plain.safetensors"))


def test_one_rank_reports_and_writes():
    """Each rank has a folder of its own, as on machines that share no disk."""
    compile_for_training(network()).save("model.so")
    np.savez("train.npz", **images(40))
    line = (
        "../model.so --data ../train.npz --checkpoint a.safetensors --metrics m.csv --export t.onnx"
    )

    def run(more):
        words = f"{line} {more}".split()
        return finish(start(*[(1, "--wdir", name, TRAIN, *words) for name in ("one", "two")]))

    os.mkdir("one"), os.mkdir("two")
    output, errors = run("--threads 1")
    assert errors == "" and output.count("epoch 1/1: loss") == 1
    assert "on 2 ranks; the first has --threads 1" in output
    assert "resuming after step 2" in run("--resume --epochs 2")[0]
    assert (sorted(os.listdir("one")), os.listdir("two")) == (
        ["a.safetensors", "m.csv", "t.onnx"],
        [],
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_log_gets_no_progress_bar(ranks):
    output, _ = train(ranks, BASIC)
    assert "epoch 1/1: loss" in output and "\x1b" not in output


def test_ranks_divide_the_cores():
    cores = len(os.sched_getaffinity(0))
    assert f"the first has --threads {max(cores // 2, 1)}" in train(2, BASIC)[0]


def test_mpi_is_loaded_only_among_several_ranks():
    def loads_mpi(**variables):
        environment = {**os.environ, "LD_DEBUG": "files", **variables}
        result = command("dropforge-train", *BASIC.split(), "--no-checkpoint", env=environment)
        assert result.returncode == 0
        return "libmpi" in result.stderr

    assert not loads_mpi() and not loads_mpi(SLURM_NTASKS="8", SLURM_STEP_NUM_TASKS="1")
    assert "libmpi" in finish(start((2, "env", "LD_DEBUG=files", TRAIN, *BASIC.split())))[1]
