"""The larger examples, on their real data."""

import re
import subprocess

from models import ROOT


def find_accuracy(name, folder):
    output = subprocess.check_output([ROOT / "scripts" / "example", name, folder], text=True)
    return float(re.findall(r"([\d.]+)%", output)[-1])


def test_the_convnet_learns_fashion_mnist(tmp_path):
    assert find_accuracy("train_convnet", tmp_path) >= 89.5
    assert (tmp_path / "curves.png").stat().st_size > 0


def test_a_published_models_head_learns_it_too(tmp_path):
    assert find_accuracy("fine_tune", tmp_path) >= 80


def test_text_is_generated(tmp_path):
    command = [ROOT / "scripts" / "example", "generate_text", tmp_path, "--tokens=9"]
    assert "language is to learn it from the language itself." in subprocess.check_output(
        command, text=True
    )
