"""The C API, in a program with communicators of its own."""

import numpy as np
from launcher import finish, start
from models import BUILD, parse
from trainers import compile_for_training


def test_groups_train_apart():
    """The loss is (w - 4)^2 + 2, so a step halves the distance. The last group takes two."""
    model = parse("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.ones(1, "f"))
    compile_for_training(model, "mse", optimizer="sgd").save("model.so")
    output, _ = finish(start((3, BUILD / "test" / "own-mpi", "model.so")))
    assert sorted(output.splitlines()) == [
        "0: rank 0 of 2, status 3 'rank 1: no data yet', loss 11, weight 2.5",
        "1: rank 1 of 2, status 0 '', loss 11, weight 2.5",
        "2: rank 0 of 1, status 0 '', loss 4.25, weight 3.25",
    ]
