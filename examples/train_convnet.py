"""Train a convolutional network on Fashion-MNIST from the command line, and plot its curves.

PyTorch only defines the network and exports it.

    scripts/example train_convnet FOLDER
"""

import argparse
import subprocess
from pathlib import Path

import fashion_data
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

COMMANDS = [
    "dropforge-compile model.onnx -o model.so --mode=training --loss=cross-entropy",
    "dropforge-train model.so --data train.npz --validation test.npz --epochs 3 --batch-size 64"
    " --lr 0.001 --seed 0 --checkpoint run.safetensors --metrics metrics.csv",
    "dropforge-compile model.onnx -o trained.so --mode=inference --weights run.safetensors",
]


def export(path: Path) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(),
        nn.Dropout(0.5), nn.Linear(128, 10),
    )  # fmt: skip
    torch.onnx.export(
        model.train(),
        (torch.zeros(2, 1, 28, 28),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}},
        dynamo=False,
        opset_version=17,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )


def plot(metrics: Path, picture: Path) -> None:
    rows = np.genfromtxt(metrics, delimiter=",", names=True)
    ends = rows[~np.isnan(rows["validation_loss"])]
    window = 25
    smoothed = np.convolve(rows["loss"], np.ones(window) / window, "valid")

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(rows["step"][window - 1 :], smoothed, linewidth=1, label="training, with dropout")
    axes.plot(ends["step"], ends["validation_loss"], "o-", label="test, with its accuracy")
    for end in ends:
        place = (end["step"], end["validation_loss"] - 0.08)
        axes.annotate(f"{end['validation_accuracy']:.1%}", place, ha="center")
    axes.set(xlabel="step", ylabel="cross-entropy", ylim=(0, 1))
    axes.legend()
    figure.savefig(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the data, the model and the results")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    export(folder / "model.onnx")
    for part, name in [("train", "train.npz"), ("t10k", "test.npz")]:
        data = fashion_data.load(part)
        np.savez(folder / name, image=data["image"], labels=data["labels"])
    for command in COMMANDS:
        print("$", command, flush=True)
        subprocess.run(command.split(), cwd=folder, check=True)
    plot(folder / "metrics.csv", folder / "curves.png")
    print(f"The curves are in {folder / 'curves.png'}.")


if __name__ == "__main__":
    main()
