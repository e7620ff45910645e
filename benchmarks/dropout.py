"""Time live dropout on a large tensor, beside ONNX Runtime, PyTorch and a plain multiply."""

import argparse
import importlib.metadata
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from timing import Engine, compare, describe_cpu

import dropforge

SHAPE = [1, 200, 300, 500]
DROPOUT, MULTIPLY = "Dropout(x, ratio, on)", "Mul(x, ratio)"


def build_model(node: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        g (float{SHAPE} x) => (float{SHAPE} y) <float ratio = {{0.5}}, bool on = {{1}}>
        {{ y = {node} }}""")


def make_input() -> NDArray[np.float32]:
    return np.ones(SHAPE, np.float32)


def checked(run: Callable[[], Any]) -> Callable[[], Any]:
    """Returns `run` after checking that it drops elements, since an engine may remove a dropout."""
    share = np.mean(np.asarray(run()[0]) == 0)
    if abs(share - 0.5) > 0.01:
        raise RuntimeError(f"{share:.0%} of the elements were dropped")
    return run


def load_dropforge(threads: int, node: str = DROPOUT) -> Callable[[], Any]:
    module = dropforge.compile(build_model(node), mode="training")
    run = partial(dropforge.Session(module, threads=threads).run, None, {"x": make_input()})
    return checked(run) if node == DROPOUT else run


def load_onnxruntime(threads: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(build_model(DROPOUT).SerializeToString(), options)
    return checked(partial(session.run, None, {"x": make_input()}))


def load_pytorch(threads: int) -> Callable[[], Any]:
    import torch

    torch.set_num_threads(threads)
    return checked(partial(torch.nn.functional.dropout, torch.from_numpy(make_input()), 0.5))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run dropout", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each engine")
    cli = parser.parse_args()

    version = importlib.metadata.version
    engines: dict[str, Engine] = {
        "Dropforge": partial(load_dropforge, cli.threads),
        "Dropforge, a multiply": partial(load_dropforge, cli.threads, MULTIPLY),
        f"ONNX Runtime {version('onnxruntime')}": partial(load_onnxruntime, cli.threads),
        f"PyTorch {version('torch')}": partial(load_pytorch, cli.threads),
    }
    print(f"{describe_cpu()}, {cli.threads} threads, float32 {SHAPE}, ratio 0.5\n")
    times = compare(engines, cli.rounds, seconds=1)
    for name, seconds in times.items():
        print(f"{name:24}{1e3 * seconds:9.2f} ms{seconds / times['Dropforge']:8.2f}")


if __name__ == "__main__":
    main()
