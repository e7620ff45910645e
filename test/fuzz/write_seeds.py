"""Writes a first corpus for each reader of fuzz.cpp into a folder."""

import sys
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from models import node_test_models, normal
from onnx import helper, numpy_helper
from trainers import compile_for_training, images, network

import dropforge

ARRAYS = [
    normal(2, 3), np.asfortranarray(normal(2, 3, 2)), np.arange(3, dtype=">i4"), np.array(True),
    np.zeros((0, 2), "f2"), np.arange(4, dtype="u8"),
]  # fmt: skip


def main(folder):
    def path(reader, name):
        (folder / reader).mkdir(parents=True, exist_ok=True)
        return folder / reader / str(name)

    for name, model in node_test_models():
        onnx.save(model, path("model", name))
    small = onnx.printer.to_text(next(node_test_models())[1])
    path("model", "text").write_text(small)
    onnx.save(network(), path("model", "network"))

    for number, array in enumerate(ARRAYS):
        native = array.astype(array.dtype.newbyteorder("="), order="C")
        np.save(path("npy", number), array)
        np.savez(path("npz", number), a=array, b=native)
        np.savez_compressed(path("npz", f"small{number}"), a=array)
        safetensors.numpy.save_file({"a": native}, path("safetensors", number), {"k": "v"})
        onnx.save_tensor(numpy_helper.from_array(native, "a"), path("pb", number))
        kind = helper.np_dtype_to_tensor_dtype(native.dtype)
        typed = helper.make_tensor("a", kind, native.shape, native.ravel())
        onnx.save_tensor(typed, path("pb", f"typed{number}"))

    dropforge.compile(next(node_test_models())[1]).save(path("module", "small"))
    compile_for_training(network()).save(folder / "checkpoint.so")
    trainer = dropforge.Trainer(folder / "checkpoint.so")
    trainer.step(images(2))
    trainer.backward(images(2))
    trainer.save(path("checkpoint", "step"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
