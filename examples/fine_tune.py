"""Fine-tune the head of a published ResNet-18 on Fashion-MNIST from Python, and export it.

The frozen layers stay constants: they are prepacked, and get no gradient.

    scripts/example fine_tune FOLDER
"""

import argparse
from pathlib import Path

import fashion_data
import numpy as np
import timm
import torch
from torch import nn

import dropforge

EXAMPLES, TEST_EXAMPLES, BATCH, EPOCHS = 6400, 2000, 64, 2


def export(path: Path) -> None:
    """Export ImageNet's weights with a new head. They expect larger images, so it upsamples."""
    torch.manual_seed(0)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10, in_chans=1)
    model = nn.Sequential(nn.Upsample(scale_factor=4, mode="bilinear"), resnet)
    torch.onnx.export(
        model.eval(),  # So that BatchNorm keeps ImageNet's statistics.
        (torch.zeros(2, 1, 28, 28),),
        path,
        input_names=["image"],
        dynamic_shapes=({0: "batch"},),
        optimize=False,
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the models")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    export(folder / "pretrained.onnx")
    data = fashion_data.load("train")
    test = {name: array[:TEST_EXAMPLES] for name, array in fashion_data.load("t10k").items()}

    module = dropforge.compile(
        folder / "pretrained.onnx", mode="training", loss="cross-entropy", train=["*.fc.*"]
    )
    trainer = dropforge.Trainer(module, seed=0)
    print("training", ", ".join(trainer.gradients()))
    random, steps = np.random.default_rng(0), EPOCHS * EXAMPLES // BATCH
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for chosen in random.permutation(EXAMPLES).reshape(-1, BATCH):
            trainer.lr = 0.02 * (1 - trainer.step_count / steps)
            losses.append(trainer.step({name: array[chosen] for name, array in data.items()}))
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
    trainer.export_onnx(folder / "tuned.onnx")

    session = dropforge.Session(dropforge.compile(folder / "tuned.onnx"))
    batches = np.array_split(test["image"], TEST_EXAMPLES // BATCH)
    logits = np.concatenate([session.run(None, {"image": batch})[0] for batch in batches])
    print(f"tuned.onnx has an accuracy of {(logits.argmax(1) == test['labels']).mean():.1%}")


if __name__ == "__main__":
    main()
