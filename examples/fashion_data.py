"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from Debian's `dataset-fashion-mnist`."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDER = Path("/usr/share/datasets/fashion-mnist")
MEAN, DEVIATION = 0.286, 0.353


def load(part: str) -> dict[str, NDArray[Any]]:
    """The standardised images and the labels of "train" or "t10k"."""
    if not FOLDER.is_dir():
        raise SystemExit(f"{FOLDER} is missing: install Debian's dataset-fashion-mnist")

    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    pixels = read("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return {"image": (pixels - MEAN) / DEVIATION, "labels": read("labels-idx1", 8).astype(np.int64)}
